"""Each module holds one ``router``, and ``app.ROUTES`` lists the modules."""

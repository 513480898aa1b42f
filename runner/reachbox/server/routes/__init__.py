"""Each module holds one ``router``, which ``app.ROUTERS`` lists."""

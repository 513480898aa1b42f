"""How each kind of object is taken apart, where the way that pickle has would lose, change or copy something."""

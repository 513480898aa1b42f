"""What the model gets of an upstream's answer."""

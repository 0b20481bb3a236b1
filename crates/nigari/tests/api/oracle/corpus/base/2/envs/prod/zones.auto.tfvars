zones = ["x", "y"]

size = 80

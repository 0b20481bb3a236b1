size   = 40
limits = { cpu = 16, note = "large" }

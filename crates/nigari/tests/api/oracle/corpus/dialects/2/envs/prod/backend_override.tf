variable "tier" { default = "as overridden" }

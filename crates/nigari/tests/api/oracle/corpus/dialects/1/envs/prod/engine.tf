output "engine" { value = "from the .tf file" }

output "days" { value = 30 }

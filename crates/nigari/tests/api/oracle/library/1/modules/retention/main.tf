output "days" { value = 7 }

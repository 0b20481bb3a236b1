# Binds every Terraform object in the namespaces with the label tier=production.
apiVersion: nigari.dev/v1alpha1
kind: GuardPolicy
metadata:
  name: production
spec:
  namespaceSelector:
    matchLabels:
      tier: production
  guard:
    holdActions: [delete]
    rules:
      - name: keep-databases
        resource: resource.type == 'aws_db_instance' && resource.action in ['delete', 'replace', 'forget']
        effect: deny
        message: Databases are removed by hand
      - name: large-change
        plan: size(plan.resource_changes.filter(r, r.action != 'no-op')) > 50
        effect: hold
        message: It changes over 50 resources
    windows:
      - kind: allow
        schedule: 0 9 * * MON-THU
        duration: 8h
        timeZone: Europe/Berlin

# Written by `outrider generate`. Change the configuration, not this file.
apiVersion: 1
providers:
- name: outrider
  type: file
  folder: Outrider
  options:
    path: /etc/outrider/generated/dashboards

#cloud-config
# For {{ "the head" if role == "head" else "the compute nodes" }} of cluster {{ site.name }}. Made by `nodectl init`.
# Or the machine's own name would resolve to loopback after each boot.
manage_etc_hosts: false
write_files:
  - path: /etc/nodectl/site-setup.sh
    permissions: "0700"
    content: |
      #!/bin/sh
      set -eu
      # ==== YOUR SCHEDULER SET-UP GOES HERE ====
      # Mount shared file systems, install the scheduler and its configuration, and put nodectl's
      # source in place if it is a path. {{ "Start the scheduler's master." if role == "head" else "Leave the scheduler's daemon for nodewatcher to start." }}
      # ==== END OF YOUR SET-UP ====
{% for each in placed %}
  - path: {{ each.path }}
    permissions: "{{ each.mode }}"
    content: |
      {{ files[each.name] | trim | indent(6) }}
{% endfor %}
runcmd:
  - /etc/nodectl/site-setup.sh && /etc/nodectl/install.sh && systemctl daemon-reload && systemctl enable --now --no-block {{ unit }}

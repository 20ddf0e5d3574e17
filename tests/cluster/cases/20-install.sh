# shellcheck shell=bash
# One `helm install` gives a working firewall and webhook, even on a node that has no BPF file system.

if is_private; then
  scripts/cluster.sh node "$WORK/cluster" "$NODE2" umount /sys/fs/bpf
  lacks "the mounts of $NODE2" ' - bpf ' on "$NODE2" cat /proc/self/mountinfo
fi
install_release --set firewall.agent.mountBpffs=true,firewall.agent.seLinuxType=spc_t

expect "the agents' SELinux type" spc_t \
  field "$NS" daemonset/kubecast-agent '{.spec.template.spec.securityContext.seLinuxOptions.type}'
expect "ready operators" 2 field "$NS" deployment/kubecast '{.status.readyReplicas}'
refused "a shell in the image" 'not found|no such file' kubectl -n "$NS" exec deployment/kubecast -- sh -c true
has "the actor tree" firewall-nodes kubectl -n "$NS" exec deployment/kubecast -- kubecast tree
for verb in "list secrets" "patch validatingwebhookconfigurations/other"; do
  # shellcheck disable=SC2086 # It is two arguments.
  refused "the operator's right to $verb" '^no' kubectl -n "$NS" auth can-i $verb --as "system:serviceaccount:$NS:kubecast"
done

expect "ping with no policy" passes ping_verdict
enforce traffic "$DENY_PING"
expect "ping" blocked ping_verdict
expect "HTTP, which no rule names" passes web_verdict
has "the pins, as the node sees them" /links/ pins_on "$NODE2"
has "the saved rules" '"policy":"traffic"' on "$NODE2" cat /state/rules.json

refused "a Deny on 6443" 'would block failsafe port 6443' policy lock-out "$(tcp_rule Deny 6443)"
refused "turning the firewall off under its agents" 'would keep their rules' \
  helm upgrade kubecast deploy/chart --reuse-values --set firewall.enabled=false,upf.enabled=true

# Every feature, for two teams. docs/install.md has the commands.
runnerNamespaces: [team-web, team-ml]
rulesNamespaceSelector:
  matchLabels: {podtailor.dev/tenant: "true"}
headroom: {enabled: true}
caches: {enabled: true}
busyRunners: {enabled: true}
reports: {enabled: true}
history:
  enabled: true
  retention: 35d
  prices: {cpu: 0.04, memory: 0.005, gpu: 1.2}

rules:
- name: trainer
  mutate: {patchStrategicMerge: {spec: {serviceAccountName: trainer}}}

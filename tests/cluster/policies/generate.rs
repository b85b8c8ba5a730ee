//! Random MutatingAdmissionPolicies, each with its binding.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::harness::RUNNER_NAMESPACE;

const VERSION: &str = "admissionregistration.k8s.io/v1beta1";

/// Expressions that give a string. A few fail.
const TEXTS: [&str; 24] = [
    "object.spec.containers[0].image.split(':')[0].upperAscii()",
    "object.spec.?nodeName.orValue('none')",
    "string(variables.count)",
    "variables.names.join('.')",
    "request.namespace + request.operation + request.kind.kind + request.userInfo.username",
    "namespaceObject.metadata.labels['purpose']",
    "object.spec.containers.map(c, c.?imagePullPolicy.orValue('-') + c.?resources.?requests.?cpu.orValue('-')).join()",
    "string(quantity('1536Mi').add(quantity('512Mi')).sub(3).asInteger())",
    "string(quantity('500m').compareTo(quantity('0.5'))) + string(sign(quantity('-1k'))) + string(quantity('1500m').isInteger())",
    "string(quantity('2G').isLessThan(quantity('2Gi')) && isQuantity('1e3') && !isQuantity('1K'))",
    "string(semver('v1.02', true).minor()) + string(semver('1.0.0-rc.1').isLessThan(semver('1.0.0'))) + string(isSemver('1.0'))",
    "string(semver('1.0.0+a').compareTo(semver('1.0.0+b')))",
    "url('https://User@Example.com:443/a b/%7e?x=1&x=2').getHost() + url('https://[::1]:80/a b').getEscapedPath()",
    "url('https://[::1]:80/').getHostname() + url('/a?x=1&x=a+b').getQuery()['x'].join() + url('https://a').getPort() + string(isURL('a/b'))",
    "string(cidr('10.1.2.3/8').masked()) + string(cidr('10.0.0.0/8').containsIP('10.9.0.1')) + string(cidr('::1/128').prefixLength())",
    "string(ip('fe80::1').isLinkLocalUnicast()) + string(ip('10.0.0.1').isGlobalUnicast()) + string(isIP('::ffff:1.2.3.4')) + string(ip.isCanonical('2001:DB8::1'))",
    "string(sets.contains(variables.names, ['job'])) + string(sets.equivalent([1, 1], [1])) + string(sets.intersects([1], [2]))",
    "variables.names.transformList(i, name, i > 0, string(i) + name).join()",
    "string(object.metadata.labels.existsOne(key, value, key == 'case')) + string(variables.names.all(i, name, name.size() > i))",
    "string({'a': 1, 'b': 2}.transformMap(key, value, value * 2)['b'])",
    "jsonpatch.escapeKey('a/b~c') + object.spec.containers[0].image.find('[0-9]+')",
    "'%s has %d'.format([object.kind, size(object.spec.volumes)])",
    "string(has(object.metadata.annotations)) + string(oldObject == null)",
    "object.spec.nodeName",
];

const CONDITIONS: [&str; 6] = [
    "object.metadata.name.contains('-')",
    "object.spec.containers.exists(c, c.name == 'job')",
    "request.resource.resource == 'pods'",
    "!has(object.spec.affinity)",
    "size(object.spec.containers) > 1",
    "object.spec.nodeName != ''",
];

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// Some of `choices`, at least one, in any order.
fn some<'a>(random: &mut Rng, choices: &[&'a str]) -> Vec<&'a str> {
    let mut choices = choices.to_vec();
    random.shuffle(&mut choices);
    choices.truncate(random.usize(1..=choices.len()));
    choices
}

struct Generator<'a> {
    random: &'a mut Rng,
    has_params: bool,
}

impl Generator<'_> {
    fn text(&mut self) -> &'static str {
        if self.has_params && self.random.bool() {
            "params.data.zone"
        } else {
            pick(self.random, &TEXTS)
        }
    }

    fn container_fields(&mut self) -> String {
        let at = "Object.spec.containers";
        let fields = some(self.random, &["env", "resources", "mounts", "ports", "security"]).into_iter().map(|field| match field {
            "env" => {
                let names = some(self.random, &["CI", "A", "GITHUB_ACTIONS", "B", "NODE_ENV"]).into_iter();
                let entries: Vec<_> = names.take(3).map(|name| format!("{at}.env{{name: '{name}', value: {}}}", self.text())).collect();
                format!("env: [{}]", entries.join(", "))
            }
            "resources" => {
                let amounts = pick(self.random, &["limits: {'cpu': '2'}", "limits: {'cpu': '3000m'}", "requests: {'cpu': '0.5', 'memory': '1Gi'}"]);
                format!("resources: {at}.resources{{{amounts}}}")
            }
            "mounts" => format!("volumeMounts: [{at}.volumeMounts{{name: 'work', mountPath: '{}', readOnly: true}}]", pick(self.random, &["/__w", "/more"])),
            "ports" => format!("ports: [{at}.ports{{containerPort: 6379, {}}}]", pick(self.random, &["name: 'a'", "protocol: 'UDP'", "protocol: 'TCP', name: 'b'"])),
            _ => format!("securityContext: {at}.securityContext{{runAsUser: {}}}", self.random.u8(..)),
        });
        fields.collect::<Vec<_>>().join(", ")
    }

    fn apply_configuration(&mut self) -> String {
        let spec = match self.random.u8(..16) {
            0..=2 => return format!("Object{{metadata: Object.metadata{{annotations: {{'a/b': string({})}}, labels: Object.metadata.labels{{team: 'ml'}}}}}}", self.text()),
            3 => return format!("Object{{metadata: Object.metadata{{finalizers: {:?}}}}}", some(self.random, &["a/a", "a/b", "a/c"])),
            4..=6 => format!("containers: object.spec.containers.map(c, Object.spec.containers{{name: c.name, {}}})", self.container_fields()),
            7..=10 => {
                let entries = some(self.random, &["job", "redis", "side", "postgres", "other"]).into_iter().take(3).map(|name| {
                    format!("Object.spec.containers{{name: '{name}', image: '{}', {}}}", pick(self.random, &["a:1", "b"]), self.container_fields())
                });
                format!("containers: [{}]", entries.collect::<Vec<_>>().join(", "))
            }
            11 => "initContainers: [Object.spec.initContainers{name: 'warm', image: 'a:1', restartPolicy: 'Always'}]".to_owned(),
            12 => format!("volumes: {:?}.map(name, Object.spec.volumes{{name: name, emptyDir: Object.spec.volumes.emptyDir{{medium: 'Memory'}}}})", some(self.random, &["github", "shm", "externals"])),
            13 => "securityContext: Object.spec.securityContext{runAsNonRoot: true}, hostAliases: [Object.spec.hostAliases{ip: '10.0.0.1'}]".to_owned(),
            14 => "?hostname: optional.none(), ?activeDeadlineSeconds: optional.of(60)".to_owned(),
            // The API server refuses each of these.
            _ => pick(self.random, &[
                "nodeSelector: {'pool': 'ci'}",
                "tolerations: [Object.spec.tolerations{operator: 'Exists'}]",
                "imagePullSecrets: [Object.spec.imagePullSecrets{name: 'a'}]",
                "containers: [Object.spec.containers{name: 'job', args: ['a']}]",
                "containers: [Object.spec.containers{image: 'a'}]",
                "hostName: 'a'",
                "hostname: 1",
            ]).to_owned(),
        };
        format!("Object{{spec: Object.spec{{{spec}}}}}")
    }

    fn operation(&mut self) -> String {
        let (op, path, rest) = match self.random.u8(..16) {
            0 | 1 => (
                "add",
                "'/metadata/annotations'".to_owned(),
                format!("value: {{'note': string({})}}", self.text()),
            ),
            2 => (
                pick(self.random, &["add", "replace"]),
                "'/metadata/labels/' + jsonpatch.escapeKey('a/b')".to_owned(),
                "value: 'c'".to_owned(),
            ),
            3..=5 => {
                let path = format!(
                    "'/spec/containers/0/env/{}'",
                    pick(self.random, &["-", "0", "1", "-1", "-2"])
                );
                (
                    "add",
                    path,
                    format!(
                        "value: Object.spec.containers.env{{name: 'N{}', value: {}}}",
                        self.random.u32(..),
                        self.text()
                    ),
                )
            }
            6 => (
                "add",
                "'/spec/tolerations/-'".to_owned(),
                "value: {'key': 'gpu', 'operator': 'Exists'}".to_owned(),
            ),
            7 => (
                "add",
                "'/spec/nodeSelector'".to_owned(),
                format!("value: {}", pick(self.random, &["{'pool': 'ci'}", "{}"])),
            ),
            8 => (
                "add",
                "'/spec/containers/0/resources/limits'".to_owned(),
                "value: {'cpu': '4'}".to_owned(),
            ),
            9 => (
                "replace",
                "'/spec/containers/' + string(variables.count - 1) + '/image'".to_owned(),
                "value: 'mirror/a:2'".to_owned(),
            ),
            10 => (
                "remove",
                format!(
                    "'/spec/{}'",
                    pick(
                        self.random,
                        &[
                            "containers/0/workingDir",
                            "containers/0/args/-1",
                            "nodeName",
                            "securityContext"
                        ]
                    )
                ),
                String::new(),
            ),
            11 => (
                "test",
                format!(
                    "'/spec/{}'",
                    pick(self.random, &["restartPolicy", "dnsPolicy", "hostname"])
                ),
                "value: 'Never'".to_owned(),
            ),
            12 => (
                "copy",
                "'/spec/containers/0/args/0'".to_owned(),
                "from: '/spec/containers/0/image'".to_owned(),
            ),
            13 => (
                "move",
                "'/spec/volumes/-'".to_owned(),
                "from: '/spec/volumes/0'".to_owned(),
            ),
            14 => (
                "replace",
                "'/spec/terminationGracePeriodSeconds'".to_owned(),
                format!("value: {}", self.random.u8(1..)),
            ),
            _ => (
                "add",
                format!(
                    "'/{}/more'",
                    pick(self.random, &["spec/nodeSelector", "metadata/annotations"])
                ),
                "value: 'a'".to_owned(),
            ),
        };
        format!("JSONPatch{{op: '{op}', path: {path}, {rest}}}")
    }

    fn mutation(&mut self) -> Value {
        if self.random.bool() {
            return json!({"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": self.apply_configuration()}});
        }
        let operations: Vec<_> = (0..self.random.u8(1..4))
            .map(|_| self.operation())
            .collect();
        json!({"patchType": "JSONPatch", "jsonPatch": {"expression": format!("[{}]", operations.join(", "))}})
    }
}

pub fn policy(case: usize, random: &mut Rng) -> Vec<Value> {
    let mut generator = Generator {
        has_params: random.u8(..4) == 0,
        random,
    };
    let mutations: Vec<_> = (0..generator.random.u8(1..4))
        .map(|_| generator.mutation())
        .collect();
    let Generator { random, has_params } = generator;
    let conditions: Vec<_> = (0..random.u8(..8).saturating_sub(5))
        .map(
            |number| json!({"name": format!("c{number}"), "expression": pick(random, &CONDITIONS)}),
        )
        .collect();
    let mut spec = json!({
        "failurePolicy": pick(random, &["Fail", "Ignore"]),
        "matchConditions": conditions,
        "variables": [
            {"name": "names", "expression": "object.spec.containers.map(c, c.name)"},
            {"name": "count", "expression": "size(variables.names)"},
            {"name": "unread", "expression": "object.spec.absent"},
        ],
        "mutations": mutations,
    });
    let mut binding = match random.u8(..12) {
        0 | 1 => {
            json!({"matchResources": {"namespaceSelector": {"matchLabels": {"purpose": pick(random, &["ci", "ci", "web"])}}}})
        }
        2 => {
            json!({"matchResources": {"objectSelector": {"matchExpressions": [{"key": "runner-pod", "operator": pick(random, &["Exists", "DoesNotExist"])}]}}})
        }
        _ => json!({}),
    };
    if has_params {
        spec["paramKind"] = json!({"apiVersion": "v1", "kind": "ConfigMap"});
        binding["paramRef"] = match random.u8(..6) {
            0 => json!({"name": "absent"}),
            1 => json!({"selector": {"matchLabels": {"params": "one"}}}),
            2 => json!({"name": "other", "namespace": RUNNER_NAMESPACE}),
            _ => json!({"name": "site"}),
        };
        binding["paramRef"]["parameterNotFoundAction"] = pick(random, &["Allow", "Deny"]).into();
    }
    documents(case, spec, binding)
}

pub fn sentinel(case: usize) -> Vec<Value> {
    let expression =
        "Object{metadata: Object.metadata{labels: {'sentinel': string(params.data.zone)}}}";
    let spec = json!({
        "failurePolicy": "Fail",
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}}],
    });
    documents(
        case,
        spec,
        json!({"paramRef": {"name": "site", "parameterNotFoundAction": "Deny"}}),
    )
}

fn documents(case: usize, mut spec: Value, mut binding: Value) -> Vec<Value> {
    let name = format!("case-{case}");
    spec["reinvocationPolicy"] = "Never".into();
    spec["matchConstraints"] = json!({
        "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "objectSelector": {"matchLabels": {"case": case.to_string()}},
    });
    binding["policyName"] = name.as_str().into();
    [("MutatingAdmissionPolicy", spec), ("MutatingAdmissionPolicyBinding", binding)]
        .map(|(kind, spec)| json!({"apiVersion": VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}))
        .into()
}

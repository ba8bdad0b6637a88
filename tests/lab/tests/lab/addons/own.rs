//! The user's own manifests and a local chart, on two kubeadm servers, with real helm and real pods.

use std::fs;
use std::net::TcpListener;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use k3s_double::mirror::{Faults, Mirror};
use nodeseed_lab::{Background, Cluster, Distribution, HOST, Kubectl, Lab, Node, Run, eventually, minutes};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::wait_for_addon;
use crate::datastore::external_etcd;

const PASSWORD: &str = "a-password-for-the-shop";
/// Ports on the lab's host, each closed until the test opens it.
const GUARD_GATE: u16 = 7001;
const HOOK_GATE: u16 = 7002;
const WEBHOOK: u16 = 7443;

/// Ready only once its gate is open. Its custom resource comes before the CRD, as does its ConfigMap before
/// the namespace; and `0440` is octal only to a reader of YAML 1.1.
const GUARD: &str = r#"
{apiVersion: lab.test/v1, kind: Widget, metadata: {name: first}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: old, namespace: guarded}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: guard}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {accessModes: [ReadOnlyMany], capacity: {storage: 1Mi}, hostPath: {path: /data}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
  selector: {matchLabels: {app: db}}
  replicas: 0
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: "busybox:lab"}]}}
  volumeClaimTemplates: [{metadata: {name: rows}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}]
---
{apiVersion: v1, kind: Namespace, metadata: {name: guarded}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.lab.test}
spec:
  group: lab.test
  scope: Cluster
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: guard}
spec:
  selector: {matchLabels: {app: guard}}
  template:
    metadata: {labels: {app: guard}}
    spec:
      terminationGracePeriodSeconds: 0
      volumes: [{name: empty, projected: {defaultMode: 0440, sources: []}}]
      containers:
      - name: guard
        image: busybox:lab
        args: [-c, sleep 9999]
        readinessProbe: {tcpSocket: {host: 10.77.0.1, port: 7001}, periodSeconds: 1}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: guard}
webhooks:
- name: guard.lab.test
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {url: "https://10.77.0.1:7443", caBundle: AUTHORITY}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
  objectSelector: {matchLabels: {guarded: "true"}}
"#;

const ADMITTED: &str = r#"
{apiVersion: v1, kind: ConfigMap, metadata: {name: admitted, labels: {guarded: "true"}}, data: {word: one}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: moving}}
"#;

const SHOP: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
      - {name: shop, image: "busybox:lab", args: [-c, "echo {{ .Values.word }} {{ len .Values.password }}; sleep 9999"]}
---
apiVersion: v1
kind: Namespace
metadata: {name: "stock-{{ .Values.word }}"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: "sign-{{ .Values.word }}"}
---
apiVersion: batch/v1
kind: Job
metadata: {name: hook, annotations: {helm.sh/hook: pre-upgrade}}
spec:
  template:
    spec:
      hostNetwork: true
      restartPolicy: Never
      terminationGracePeriodSeconds: 0
      containers: [{name: hook, image: "busybox:lab", args: [-c, "until nc 10.77.0.1 7002 </dev/null; do sleep 0.25; done"]}]
"#;

const CLAIM: &str = r#"
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: "shelf-{{ .Values.word }}"}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
"#;

#[test]
#[ignore = "needs the lab"]
fn manifests_and_a_chart_install_change_and_go_through_a_power_cut() -> Result<()> {
    nodeseed_lab::test(|lab| {
        // So that two servers outlive the loss of one.
        let _etcd = external_etcd(lab)?;
        let site = Site::new(lab)?;
        let cluster = &site.cluster;
        let helm = fs::read(lab.parts().programs.join("helm"))?;
        let server =
            |name| anyhow::Ok(cluster.machine(name, "server")?.file("/opt/helm", 0o755, helm.clone()));
        let servers = lab.power_on([server("s1")?, server("s2")?])?;
        cluster.start_seed()?;
        // All join, though one add-on has failed and the others wait.
        site.keeps_waiting("up", "add-on lost has failed")?;
        cluster.wait_for_healthy(&["s1", "s2"])?;
        cluster.nodeseed("kubeconfig", &[])?;
        site.expect("lost", "failed", "lost.yaml answered 404")?;

        let _webhook = the_order_holds_through_a_power_cut(&site, &servers)?;
        changes_are_applied_and_pruned(&site, &servers)?;
        all_goes_but_what_holds_data(&site)?;
        for server in &servers {
            ensure!(
                !server.journal("nodeseed")?.contains(PASSWORD),
                "{} has logged a password",
                server.name()
            );
        }
        Ok(())
    })
}

fn the_order_holds_through_a_power_cut(site: &Site, servers: &[Node]) -> Result<Background> {
    let (lab, kubectl) = (site.cluster.lab, site.cluster.kubectl());
    site.expect("guard", "waiting", "Deployment guard: 0 of 1")?;
    site.expect("admitted", "waiting", "add-on guard")?;
    site.has(&["widget/first", "deployment/guard"], &["configmap/moving"])?;
    let guard = kubectl.get(&["deployment/guard"])?;
    assert_eq!(guard["spec"]["template"]["spec"]["volumes"][0]["projected"]["defaultMode"], 0o440);

    open(GUARD_GATE)?;
    site.expect("admitted", "waiting", "a webhook to admit ConfigMap admitted")?;
    site.expect("shop", "waiting", "add-on admitted")?;
    site.has(&["configmap/moving"], &["configmap/admitted", "namespace/shop"])?;

    lab.note("cutting the keeper's power");
    // Finished work is not done again: the next keeper would put this back.
    kubectl.run(&["delete", "widget/first"])?;
    let first = keeper(servers)?;
    first.power_cut()?;
    let second = eventually("another keeper", minutes(3), || keeper(servers))?;
    wait_for_addon(|| second.status(), "admitted", "waiting", "a webhook to admit")?;
    // Kubernetes itself would take minutes to move the pods of the server that is off.
    let kubectl = Kubectl::on(second);
    kubectl.run(&["delete", "node", first.name()])?;
    kubectl.run(&["delete", "pods", "--all", "--force"])?;
    let server = format!("--server=https://{}:6443", second.address());
    site.cluster.kubectl().run(&["config", "set-cluster", "demo", &server])?;
    let webhook = webhook(lab)?;
    for name in ["admitted", "shop"] {
        site.expect(name, "ready", "")?;
    }
    site.has(&["configmap/admitted"], &["widget/first"])?;
    assert_eq!(kubectl.get(&["configmap/admitted"])?["metadata"]["labels"]["seen"], "by-the-webhook");
    site.shop_says("one")?;
    Ok(webhook)
}

fn changes_are_applied_and_pruned(site: &Site, servers: &[Node]) -> Result<()> {
    let kubectl = site.cluster.kubectl();
    site.cluster.lab.note("changing the add-ons");
    let moving = kubectl.get(&["configmap/moving"])?["metadata"]["uid"].clone();
    let (admitted, moved) = ADMITTED.split_once("---").context("it has two objects")?;
    let guard = site.guard().replace("name: old", "name: new");
    site.configure(json!({"custom": [
        {"name": "guard", "manifest": guard},
        {"name": "admitted", "manifest": admitted.replace("word: one", "word: two")},
        shop("two"),
        {"name": "moved", "manifest": moved},
        vault("vault"),
        {"name": "misspelt", "manifest": "{apiVersion: v1, kind: ConfigMap, metadata: {name: x}, dta: {}}"},
    ]}))?;
    site.keeps_waiting("apply", "add-on shop")?;

    // helm is cut off inside its hook, and leaves a revision that it would never get past by itself.
    eventually("helm to begin its upgrade", minutes(3), || kubectl.get(&["job/hook", "--namespace=shop"]))?;
    keeper(servers)?.crash_nodeseed()?;
    open(HOOK_GATE)?;
    site.expect("misspelt", "failed", "dta")?;
    site.shop_says("two")?;
    assert_eq!(kubectl.get(&["configmap/admitted"])?["data"]["word"], "two");
    assert_eq!(kubectl.get(&["configmap/moving"])?["metadata"]["uid"], moving);
    assert_eq!(site.config_maps("guarded")?, ["new"]);
    assert_eq!(site.config_maps("shop")?, ["sign-two"]);
    Ok(())
}

fn all_goes_but_what_holds_data(site: &Site) -> Result<()> {
    let kubectl = site.cluster.kubectl();
    site.cluster.lab.note("removing the add-ons");
    kubectl.run(&["scale", "statefulset/db", "--replicas=1"])?;
    eventually("the StatefulSet to own its claim", minutes(2), || {
        let owner = kubectl.get(&["pvc/rows-db-0"])?["metadata"]["ownerReferences"][0].take();
        ensure!(owner["kind"] == "StatefulSet", "its owner is {owner}");
        Ok(())
    })?;
    let volumes = || {
        let all = kubectl.list(&["pvc,pv", "--all-namespaces"])?;
        let kept = all.iter().map(|it| &it["metadata"]).filter(|it| it["deletionTimestamp"].is_null());
        anyhow::Ok(Vec::from_iter(kept.map(|it| (it["name"].to_string(), it["uid"].to_string()))))
    };
    let before = volumes()?;
    assert_eq!(before.len(), 6, "the chart's upgrade has kept shelf-one: {before:?}");
    site.apply(json!([vault("renamed")]))?;
    let claim = kubectl.get(&["pvc/shelf-vault"])?;
    assert_eq!(claim["metadata"]["annotations"]["meta.helm.sh/release-name"], "renamed");
    site.apply(json!([]))?;
    assert_eq!(kubectl.list(&["secrets", "--all-namespaces", "--selector=nodeseed/addon"])?.len(), 0);
    assert_eq!((volumes()?, site.cluster.status()?["addons"].take()), (before, json!([])));
    let gone =
        ["deployment/guard", "serviceaccount/guard", "mutatingwebhookconfiguration/guard", "widget/first"];
    site.has(&["crd/widgets.lab.test", "statefulset/db"], &gone)?;
    for namespace in ["default", "guarded", "shop", "stock-one", "stock-two"] {
        assert_eq!(kubectl.get(&["namespace", namespace])?["status"]["phase"], "Active", "{namespace}");
        assert_eq!(site.config_maps(namespace)?, [""; 0], "{namespace}");
    }
    assert_eq!(kubectl.list(&["deployments,secrets", "--namespace=shop"])?, [(); 0].map(|()| Value::Null));
    Ok(())
}

fn shop(word: &str) -> Value {
    json!({"name": "shop", "namespace": "shop", "chart": "charts/shop", "values": {"word": word}, "secretValues": {"file": "shop.yaml"}})
}

/// A chart with nothing but a claim.
fn vault(name: &str) -> Value {
    json!({"name": name, "chart": "charts/vault", "values": {"word": "vault"}})
}

fn keeper(servers: &[Node]) -> Result<&Node> {
    let keeps =
        |server: &&Node| server.is_on() && server.status().is_ok_and(|status| status["addons"].is_array());
    servers.iter().find(keeps).context("no server keeps the add-ons")
}

fn open(port: u16) -> Result<()> {
    let listener = TcpListener::bind((HOST, port))?;
    std::thread::spawn(move || listener.incoming().for_each(drop));
    Ok(())
}

/// Admits everything, and labels it.
fn webhook(lab: &Lab) -> Result<Background> {
    let patch = json!([{"op": "add", "path": "/metadata/labels/seen", "value": "by-the-webhook"}]);
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {
        "uid": "%[req.body,json_query($.request.uid)]",
        "allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string()),
    }});
    let config = format!(
        "frontend webhook\n mode http\n timeout client 1m\n option http-buffer-request\n \
         bind {HOST}:{WEBHOOK} ssl crt webhook.crt\n \
         http-request return status 200 content-type application/json lf-string '{review}'\n"
    );
    fs::write(lab.home().join("haproxy.cfg"), config)?;
    lab.spawn("webhook", lab.command("haproxy").args(["-db", "-f", "haproxy.cfg"]))
}

struct Site<'lab> {
    cluster: Cluster<'lab>,
    mirror: Mirror,
    authority: String,
}

impl<'lab> Site<'lab> {
    fn new(lab: &'lab Lab) -> Result<Self> {
        // The archive holds a script that runs the lab's helm: unpacking the program itself is slow in a debug build.
        let script = r#"
            openssl req -x509 -newkey rsa:2048 -nodes -keyout webhook.crt.key -out webhook.crt -subj /CN=webhook \
              -addext subjectAltName=IP:10.77.0.1
            mkdir -p mirror/helm/v4.2.0; cd mirror/helm/v4.2.0; name=helm-v4.2.0-linux-amd64.tar.gz
            mkdir linux-amd64; printf '#!/bin/sh\nexec /opt/helm "$@"\n' >linux-amd64/helm; chmod +x linux-amd64/helm
            tar -czf $name linux-amd64; sha256sum $name >$name.sha256sum"#;
        lab.command("sh").args(["-ec", script]).run()?;
        let site = Self {
            mirror: Mirror::start((HOST, 0).into(), lab.home().join("mirror"), Faults::default())?,
            authority: BASE64_STANDARD.encode(fs::read(lab.home().join("webhook.crt"))?),
            cluster: Cluster::init(lab, "demo", Distribution::Kubeadm, "")?,
        };
        let digest = hex::encode(Sha256::digest(site.guard()));
        for (path, text) in [
            (format!("mirror/addon-guard/{digest:.12}/guard.yaml"), site.guard()),
            ("demo/admitted.yaml".into(), format!("\u{feff}{}", ADMITTED.replace('\n', "\r\n"))),
            ("demo/shop.yaml".into(), format!("password: {PASSWORD}\n")),
            ("demo/charts/shop/Chart.yaml".into(), "{apiVersion: v2, name: shop, version: 1.0.0}\n".into()),
            ("demo/charts/shop/templates/shop.yaml".into(), SHOP.into()),
            ("demo/charts/shop/templates/claim.yaml".into(), CLAIM.into()),
            ("demo/charts/vault/Chart.yaml".into(), "{apiVersion: v2, name: vault, version: 1.0.0}\n".into()),
            ("demo/charts/vault/templates/claim.yaml".into(), CLAIM.into()),
        ] {
            let path = lab.home().join(path);
            fs::create_dir_all(path.parent().context("it has a folder")?)?;
            fs::write(path, text)?;
        }
        site.configure(json!({
            "custom": [
                {"name": "guard", "manifestUrl": "https://example.net/guard.yaml", "sha256": digest},
                {"name": "admitted", "manifest": {"file": "admitted.yaml"}},
                shop("one"),
                {"name": "lost", "manifestUrl": "https://example.net/lost.yaml", "sha256": "0".repeat(64)},
            ],
        }))?;
        Ok(site)
    }

    fn guard(&self) -> String {
        GUARD.replace("AUTHORITY", &self.authority)
    }

    fn configure(&self, addons: Value) -> Result<()> {
        let datastore = json!({
            "endpoint": format!("https://{HOST}:2379"),
            "ca": {"file": "../ca.crt"}, "cert": {"file": "../etcd.crt"}, "key": {"file": "../etcd.key"},
        });
        let pools = json!({"server": {"role": "server", "count": 2, "taints": []}});
        let settings = json!({
            "artifacts": {"mirror": self.mirror.url()},
            "datastore": datastore,
            "kubeadm": {"cluster": null, "ignorePreflightErrors": ["SystemVerification", "ExternalEtcdVersion"]},
            "pools": pools,
            "addons": addons,
        });
        self.cluster.configure(&settings.to_string())
    }

    fn apply(&self, custom: Value) -> Result<()> {
        self.configure(json!({"custom": custom}))?;
        let said = self.cluster.nodeseed("apply", &["--timeout", "4m"])?;
        ensure!(!said.contains(PASSWORD) && said.contains("no node restarts"), "it said: {said}");
        Ok(())
    }

    /// Runs the command until it says that it waits for `words`, and then ends it.
    fn keeps_waiting(&self, verb: &str, words: &str) -> Result<()> {
        let mut command = self.cluster.lab.spawn(verb, &mut self.cluster.command(verb, &[])?)?;
        eventually(&format!("`{verb}` to wait for {words}"), minutes(8), || {
            let said = command.log()?;
            let waits = said.lines().any(|line| line.contains("not done yet") && line.contains(words));
            ensure!(waits || !command.is_running(), "it said: {said}");
            Ok(())
        })?;
        let said = command.log()?;
        ensure!(command.is_running() && !said.contains(PASSWORD), "`{verb}` said: {said}");
        Ok(())
    }

    fn expect(&self, name: &str, state: &str, words: &str) -> Result<()> {
        wait_for_addon(|| self.cluster.status(), name, state, words)
    }

    fn has(&self, present: &[&str], absent: &[&str]) -> Result<()> {
        let get = |names: &[&str]| {
            let arguments = [&["get", "--ignore-not-found", "--output=name"], names].concat();
            eventually("the API", minutes(2), || self.cluster.kubectl().run(&arguments))
        };
        let (found, unwanted) = (get(present)?, get(absent)?);
        ensure!(found.lines().count() == present.len(), "of {present:?} there is only {found}");
        ensure!(unwanted.is_empty(), "there is {unwanted}");
        Ok(())
    }

    fn config_maps(&self, namespace: &str) -> Result<Vec<String>> {
        let all = self.cluster.kubectl().list(&["configmaps", "--namespace", namespace])?;
        let names = all.iter().filter_map(|map| map["metadata"]["name"].as_str());
        Ok(names.filter(|name| *name != "kube-root-ca.crt").map(str::to_owned).collect())
    }

    fn shop_says(&self, word: &str) -> Result<()> {
        eventually("the chart's pod", minutes(2), || {
            let log = self.cluster.kubectl().run(&["logs", "--namespace=shop", "--selector=app=shop"])?;
            ensure!(log == format!("{word} {}\n", PASSWORD.len()), "it says {log}");
            Ok(())
        })
    }
}

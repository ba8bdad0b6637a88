//! Looks at a cluster with kubectl, never through nodeseed.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{Lab, Node, Run, eventually, minutes};

pub struct Kubectl<'a>(Box<dyn Fn() -> Result<Command> + 'a>);

impl<'a> Kubectl<'a> {
    /// On the lab's host, with a context of the operator's kubeconfig.
    pub fn of_operator(lab: &'a Lab, context: &'a str) -> Self {
        Self(Box::new(move || {
            let mut command = lab.command("kubectl");
            command.args(["--context", context]);
            Ok(command)
        }))
    }

    /// On a server, with the distribution's own admin kubeconfig.
    pub fn on(server: &'a Node) -> Self {
        Self(Box::new(|| {
            let mut command = server.command(&["kubectl"])?;
            command.env("KUBECONFIG", "/etc/kubernetes/admin.conf:/etc/rancher/k3s/k3s.yaml");
            command.env("PATH", format!("{}:/opt/k3s-double/bin", crate::command::PATH));
            Ok(command)
        }))
    }

    pub fn command(&self, arguments: &[&str]) -> Result<Command> {
        let mut command = self.0()?;
        command.arg("--request-timeout=20s").args(arguments);
        Ok(command)
    }

    pub fn run(&self, arguments: &[&str]) -> Result<String> {
        self.command(arguments)?.run()
    }

    /// `kubectl get ARGUMENTS...` as JSON.
    pub fn get(&self, arguments: &[&str]) -> Result<Value> {
        self.command(&["get", "--output=json"])?.args(arguments).json()
    }

    /// The `items` of such a list.
    pub fn list(&self, arguments: &[&str]) -> Result<Vec<Value>> {
        Ok(self.get(arguments)?["items"].as_array().context("not a list")?.clone())
    }

    /// What tells one cluster from another: the UID of `kube-system`.
    pub fn cluster_uid(&self) -> Result<String> {
        eventually("the API", minutes(3), || {
            Ok(text(&self.get(&["namespace", "kube-system"])?["metadata"]["uid"]))
        })
    }

    /// Waits until the cluster has just these Nodes, and all are Ready.
    pub fn wait_for_ready_nodes(&self, names: &[&str]) -> Result<()> {
        let wanted: BTreeSet<_> = names.iter().map(|name| (name.to_string(), true)).collect();
        eventually(&format!("the Ready nodes {names:?}"), minutes(5), || {
            let nodes = self.list(&["nodes"])?;
            let found: BTreeSet<_> =
                nodes.iter().map(|node| (text(&node["metadata"]["name"]), is_ready(node))).collect();
            ensure!(found == wanted, "the nodes, and whether they are Ready: {found:?}");
            Ok(())
        })
    }

    /// A Node's taints, each as `key=value:Effect` or `key:Effect`.
    pub fn taints(&self, node: &str) -> Result<Vec<String>> {
        let node = self.get(&["node", node])?;
        let taints = node["spec"]["taints"].as_array().into_iter().flatten().map(|taint| {
            let value = taint["value"].as_str().map(|value| format!("={value}")).unwrap_or_default();
            format!("{}{value}:{}", text(&taint["key"]), text(&taint["effect"]))
        });
        Ok(taints.collect())
    }

    /// Waits until a Node has these labels, each given as `key=value`.
    pub fn wait_for_labels(&self, node: &str, labels: &[&str]) -> Result<()> {
        eventually(&format!("the labels {labels:?} on {node}"), minutes(2), || {
            let found = &self.get(&["node", node])?["metadata"]["labels"];
            for label in labels {
                let (key, value) = label.split_once('=').context("a label has no value")?;
                ensure!(found[key] == value, "it has {found}");
            }
            Ok(())
        })
    }

    /// Waits until a Node has just these taints. Kubernetes' own come and go while a node starts.
    pub fn wait_for_taints(&self, node: &str, taints: &[&str]) -> Result<()> {
        eventually(&format!("the taints {taints:?} on {node}"), minutes(2), || {
            let found = self.taints(node)?;
            ensure!(found == taints, "it has {found:?}");
            Ok(())
        })
    }

    /// Waits until the node's kubelet has reported Ready in this boot: the condition outlasts a quick reboot.
    pub fn wait_for_return(&self, node: &Node) -> Result<()> {
        let boot = node.read("/proc/sys/kernel/random/boot_id")?;
        eventually(&format!("the return of {}", node.name()), minutes(5), || {
            let found = self.get(&["node", node.name()])?;
            ensure!(
                found["status"]["nodeInfo"]["bootID"] == boot.trim(),
                "its last report is from an earlier boot"
            );
            ensure!(is_ready(&found), "it is not Ready");
            Ok(())
        })
    }

    /// Serves a page from a pod on one node, and fetches it by its Service's DNS name from a pod on another.
    pub fn check_service_by_name(&self, serving_node: &str, client_node: &str) -> Result<()> {
        let pod = |name: &str, node: &str, script: &str| {
            json!({
                "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}},
                "spec": {
                    "nodeName": node, "tolerations": [{"operator": "Exists"}], "terminationGracePeriodSeconds": 0,
                    "containers": [{"name": name, "image": "busybox:lab", "args": ["-c", script]}],
                },
            })
        };
        let fetch =
            "until timeout 3 wget -qO- http://web.default.svc.cluster.local; do sleep 0.25; done; sleep 9999";
        let objects = json!({"apiVersion": "v1", "kind": "List", "items": [
            pod("web", serving_node, "mkdir /www; echo served by $(hostname) >/www/index.html; httpd -f -h /www"),
            pod("client", client_node, fetch),
            {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"},
             "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}},
        ]});
        eventually("the test pods' creation", minutes(2), || {
            self.command(&["apply", "--validate=false", "--filename=-"])?.feed(objects.to_string())?.run()
        })?;
        eventually("a pod to reach a Service by its name", minutes(4), || {
            let log = self.run(&["logs", "client", "--tail=3"])?;
            ensure!(log.contains("served by web"), "the client says: {log}");
            Ok(())
        })
    }
}

pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn is_ready(node: &Value) -> bool {
    let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

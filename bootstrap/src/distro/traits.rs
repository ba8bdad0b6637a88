//! What a distribution must do. The plain methods turn a spec into steps, for `plan` and `node run` alike. The async
//! ones look at the running node or drive it, and may be cut short and called again.

use super::Encryption;
use super::data::{DataLayout, FixedSetting, Source};
use super::node::{LocalNode, Setup};
use super::survey::Survey;
use crate::datastore::Target;
use crate::host::LogSource;
use crate::host::{Host, Needs};
use crate::kube::{Api, Credentials, nodes};
use anyhow::Result;
use async_trait::async_trait;
use nodeseed_core::model::backup::{DatastoreKind, Keys};
use nodeseed_core::model::etcd::EtcdMember;
use nodeseed_core::model::key_rotation::{KeyRotation, KeyStage};
use nodeseed_core::model::records::{Storage, Ticket};
use nodeseed_core::model::requests::Unit;
use nodeseed_core::model::step::Step;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::datastore::{Founder, Verdict};
use nodeseed_core::rules::round::NodeVersion;
use nodeseed_core::spec::{Endpoint, Join, Role, Spec, Taint, Version};
use nodeseed_protocol::RootKey;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

pub trait Distribution:
    Settings + Data + Install + Tickets + Membership + Service + Upkeep + Etcd + Recovery + Teardown + SecretKeys
{
}

/// What lets a node that has not joined look at the API.
pub struct TokenLogin {
    pub authority: String,
    pub token: String,
}

/// What the machine already has of a distribution.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Installed {
    pub version: Option<Version>,
    /// Programs and services that are there, by names that the distribution chooses.
    pub parts: BTreeSet<String>,
    /// Configuration that ours is merged with, by path.
    pub files: BTreeMap<String, String>,
}

/// What follows from the spec alone.
pub trait Settings {
    fn name(&self) -> &'static str;

    /// Fills in the passwords that the user left out.
    fn derive_secrets(&self, spec: &mut Spec, root: &RootKey);

    /// Takes out of the spec whatever only servers may know.
    fn keep_agents_part(&self, spec: &mut Spec);

    /// The pod and service networks in force: the spec's, or the defaults.
    fn networks(&self, node: &LocalNode) -> (Vec<ipnet::IpNet>, Vec<ipnet::IpNet>);

    /// Whether flannel is part of it, and so no add-on.
    fn has_flannel(&self) -> bool {
        false
    }

    /// What a node gets when its pool leaves `taints` out.
    fn default_taints(&self, role: Role) -> Vec<Taint>;

    /// Where any node's own network reaches the API when the spec names no endpoint.
    fn api_from_any_node(&self, node: &LocalNode) -> Endpoint;

    /// The one that the pass-through gives, if any.
    fn cluster_domain(&self, setup: &Setup) -> Option<String>;

    /// kube-proxy's, if the pass-through gives one.
    fn proxy_mode(&self, setup: &Setup) -> Option<String>;

    /// What the pass-through adds to the API's certificate, where kubelets ask for theirs.
    fn passed_api_names(&self, _node: &LocalNode) -> Vec<String> {
        Vec::new()
    }

    /// The `resolv.conf` that pods get, unless the distribution chooses one that suits them.
    fn pod_resolver(&self, _node: &LocalNode) -> Option<PathBuf> {
        None
    }

    /// Whether one of the pool's files goes into a file of ours, and so is not written as it is.
    fn merges_file(&self, _setup: &Setup, _path: &Path) -> bool {
        false
    }

    /// Whether its kubectl passes over `~/.kube/config` unless `KUBECONFIG` names it.
    fn needs_kubeconfig_variable(&self) -> bool {
        false
    }
}

/// Where a node keeps the cluster's data.
pub trait Data {
    fn storage(&self, spec: &Spec) -> Storage;

    /// Any of these exists once a founding or a join has begun, and none after `wipe`.
    fn state_paths(&self, setup: &Setup) -> Vec<PathBuf>;

    fn data_layout(&self, setup: &Setup) -> DataLayout;

    /// What the user's own settings say of encrypting Secrets, if anything. Ours then stand aside.
    fn custom_encryption(&self, setup: &Setup) -> Option<bool>;

    /// The datastore as this server would reach it, if that is outside the cluster.
    fn external_datastore(&self, host: &Host, node: &LocalNode) -> Result<Option<Target>>;

    /// What this server has of a cluster that may be in such a datastore, apart from nodeseed's own key.
    fn founder(&self, host: &Host, node: &LocalNode) -> Result<Founder<'static>>;
}

/// Puts the programs on a machine.
#[async_trait(?Send)]
pub trait Install {
    /// Adds to `needs` what the distribution asks of the host.
    fn needs(&self, node: &LocalNode, needs: &mut Needs);

    /// Programs, services and the configuration that needs no ticket. Starts no cluster.
    fn install_steps(&self, node: &LocalNode, installed: &Installed) -> Result<Vec<Step>>;

    async fn installed(&self, host: &Host, setup: &Setup) -> Result<Installed>;

    /// The version for a machine that is not yet a node. Refuses an image with a later minor version.
    async fn choose_version(&self, host: &Host, setup: &Setup, installed: &Installed) -> Result<Version>;

    /// The version that a member changes to.
    async fn next_version(&self, host: &Host, setup: &Setup, installed: &Installed) -> Result<Version> {
        self.choose_version(host, setup, installed).await
    }

    /// Applies `install_steps`, and does what else can be done ahead of the ticket.
    async fn install(&self, host: &Host, node: &LocalNode, installed: &Installed) -> Result<()>;

    /// Has the node's release judge the pass-through, before anything runs with it. It may not be installed yet.
    async fn check_settings(&self, host: &Host, node: &LocalNode) -> Result<()>;

    /// Installs what `install` has left until the node has joined.
    async fn finish_install(&self, _host: &Host, _node: &LocalNode) -> Result<()> {
        Ok(())
    }

    /// Pulls the container images that the node will run, while it has nothing else to do.
    async fn pull_ahead(&self, _host: &Host, _node: &LocalNode) -> Result<()> {
        Ok(())
    }
}

/// The distribution's part of a ticket.
pub trait Tickets {
    /// The ticket that a `join` section amounts to.
    fn ticket_for(&self, join: &Join, role: Role) -> Result<Ticket>;

    /// For `plan`.
    fn placeholder_join_credentials(&self, role: Role) -> Value;

    /// What the servers run, where the spec may name only a channel.
    fn cluster_version(&self, _ticket: &Ticket) -> Option<Version> {
        None
    }

    /// The groups of a ticket's bootstrap token, with commas between them.
    fn token_groups(&self, role: Role) -> &'static str;

    fn token_login(&self, ticket: &Ticket) -> Option<TokenLogin>;

    /// On a server: the cluster's identity.
    fn cluster_id(&self, host: &Host, setup: &Setup) -> Result<String>;

    /// On a server: the files of the authority that signs clients, and of its key.
    fn client_authority(&self, setup: &Setup) -> [String; 2];

    /// On a server: a ticket's opaque part, given a fresh bootstrap token.
    fn join_credentials(&self, host: &Host, node: &LocalNode, role: Role, token: &str) -> Result<Value>;
}

/// How a node gets into a cluster, and out of it.
#[async_trait(?Send)]
pub trait Membership {
    /// Must not enable anything at boot.
    fn found_steps(&self, node: &LocalNode) -> Result<Vec<Step>>;

    fn join_steps(&self, node: &LocalNode, ticket: &Ticket) -> Result<Vec<Step>>;

    /// Returns when the API is ready, this Node exists, and the cluster's keys are flushed to disk.
    async fn found(&self, host: &Host, node: &LocalNode, datastore: Verdict) -> Result<()>;

    /// Returns when this Node exists and, on a server with embedded etcd, votes. Fails within minutes.
    async fn join(&self, host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<()>;

    /// After a failed join: true only when it is certain that the cluster does not count on this node.
    async fn withdraw(&self, host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<bool>;

    /// The spec's endpoint, if this node cannot join without it.
    fn joins_through(&self, node: &LocalNode) -> Option<Endpoint>;

    /// Looks at a running server that nodeseed did not build, and changes nothing.
    async fn survey(&self, host: &Host, setup: &Setup) -> Result<Survey>;

    /// Deletes a Node that holds no etcd member, and frees its name. False when it has changed since it was read.
    async fn remove_node(&self, api: &Api, node: &NodeVersion) -> Result<bool> {
        nodes::delete(api, node).await
    }

    /// The names for which it has given out certificates without asking the keeper.
    async fn names_given(&self, _api: &Api) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

/// Runs a node that has founded or joined.
#[async_trait(?Send)]
pub trait Service {
    /// Runs a founded or joined node now and at boot. Changes nothing when nothing has changed.
    fn start_steps(&self, node: &LocalNode, ticket: Option<&Ticket>) -> Result<Vec<Step>>;

    /// Keeps what depends on this host true, before the service is started.
    async fn follow_host(&self, _host: &Host, _node: &LocalNode) -> Result<()> {
        Ok(())
    }

    /// Fails unless the node's container runtime can start a pod.
    async fn try_sandbox(&self, host: &Host, node: &LocalNode) -> Result<()>;

    /// Whether the control plane runs in pods, which outlive the kubelet.
    fn has_static_control_plane(&self) -> bool {
        false
    }

    /// Whether founding and joining have systemd read its units afresh, before they start any.
    fn reloads_units(&self) -> bool {
        false
    }

    /// The service that holds the kubelet.
    fn service(&self, setup: &Setup) -> &'static str;

    /// Where it has the unit's log. None if it has no such unit.
    fn log_source(&self, setup: &Setup, unit: Unit) -> Option<LogSource>;

    /// Why it last exited, from the end of its log. None for an exit that is part of starting.
    fn explain_exit(&self, log: &str) -> Option<Problem>;

    /// Why it exits again and again since it was last started, if it does. Once may be a peer that was starting.
    async fn crash(&self, host: &Host, node: &LocalNode) -> Option<Problem> {
        host.service_health(self.service(node)).await.ok().filter(|health| health.restarts >= 2)?;
        self.explain_exit(&host.service_log(self.service(node), 100).await)
    }

    /// Makes the kubelet register afresh.
    async fn restart(&self, host: &Host, node: &LocalNode, ticket: Option<&Ticket>) -> Result<()>;

    /// Points a member at the ticket's servers, where `start_steps` cannot. Restarts nothing that works.
    async fn repoint(&self, host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<()>;

    /// Has a member's services, and its etcd member, take its address in place of the `earlier` ones.
    async fn readdress(
        &self,
        host: &Host,
        node: &LocalNode,
        earlier: &[IpAddr],
        ticket: Option<&Ticket>,
    ) -> Result<()>;

    /// An administrator's on a server, aimed at this machine; the kubelet's on an agent.
    fn credentials(&self, host: &Host, node: &LocalNode) -> Result<Credentials>;
}

/// Changes a member, and says what may never change.
#[async_trait(?Send)]
pub trait Upkeep {
    /// Takes a member from one spec to another, once `install` has run for that.
    async fn update(
        &self,
        host: &Host,
        from: &LocalNode,
        to: &LocalNode,
        ticket: Option<&Ticket>,
    ) -> Result<()>;

    /// Has the next `update` leave nothing out, since the node may not run what its spec says.
    fn doubt_configuration(&self, _host: &Host) -> Result<()> {
        Ok(())
    }

    /// Before the programs of another version are installed.
    fn keep_programs(&self, _host: &Host, _node: &LocalNode) -> Result<()> {
        Ok(())
    }

    /// Puts those back, unless the upgrade has taken effect.
    async fn restore_programs(&self, _host: &Host, _node: &LocalNode) -> Result<()> {
        Ok(())
    }

    /// Why embedded etcd cannot be taken to the release of `to`. `running` has the servers' versions.
    async fn etcd_upgrade_fault(
        &self,
        api: &Api,
        to: &LocalNode,
        running: &[Version],
    ) -> Result<Option<String>>;

    fn renewal_stops_etcd(&self) -> bool;

    /// Gives the node new certificates, and has its programs use them.
    async fn renew(&self, host: &Host, node: &LocalNode, ticket: Option<&Ticket>) -> Result<()>;

    /// Whether kubelets get their certificates through Kubernetes' own requests, and renew them so.
    fn requests_certificates(&self) -> bool;

    /// The keys of the spec, beyond those of every distribution, that a founded cluster keeps.
    fn fixed_keys(&self) -> &'static [&'static str];

    /// What locates the node's data or identifies its cluster, as the node would run it.
    fn fixed_settings(&self, node: &LocalNode) -> Vec<FixedSetting>;

    /// What `update` changes that `found_steps` and `join_steps` do not show.
    fn settings_from_cluster(&self, _spec: &Spec) -> Value {
        Value::Null
    }
}

/// The keys with which a server encrypts Secrets.
#[async_trait(?Send)]
pub trait SecretKeys {
    /// The EncryptionConfiguration that this server runs with, and whose it is.
    fn encryption(&self, host: &Host, setup: &Setup) -> Result<(Encryption, String)>;

    /// Whether a cluster that was founded without encryption can be given it.
    fn can_begin_encrypting(&self) -> bool;

    /// Has this server's API run with the new key at `stage` or beyond.
    async fn bring_key(
        &self,
        host: &Host,
        node: &LocalNode,
        ticket: Option<&Ticket>,
        rotation: &KeyRotation,
        stage: KeyStage,
    ) -> Result<()>;
}

/// The members of the embedded etcd.
#[async_trait(?Send)]
pub trait Etcd {
    /// The embedded etcd's members: as this server knows them or, given a ticket, as its peers do.
    async fn etcd_members(
        &self,
        host: &Host,
        node: &LocalNode,
        ticket: Option<&Ticket>,
    ) -> Result<Vec<EtcdMember>>;

    /// The same with none of them asked whether it answers.
    async fn etcd_roster(
        &self,
        host: &Host,
        node: &LocalNode,
        ticket: Option<&Ticket>,
    ) -> Result<Vec<EtcdMember>>;

    /// Sets about removing the member, and its Node if it has one.
    async fn remove_member(
        &self,
        host: &Host,
        node: &LocalNode,
        api: &Api,
        id: u64,
        its_node: Option<&NodeVersion>,
    ) -> Result<()>;
}

/// What a backup takes from a server, and how a cluster comes back from one.
#[async_trait(?Send)]
pub trait Recovery {
    /// The datastore's own file. None where the datastore is external.
    fn database(&self, host: &Host, setup: &Setup) -> Option<(DatastoreKind, PathBuf)>;

    /// The authority of this server's etcd, and a client's certificate and key.
    fn etcd_login(&self, host: &Host, setup: &Setup) -> Result<[String; 3]>;

    fn shared_keys(&self, host: &Host, setup: &Setup) -> Result<Keys>;

    /// Replaces whatever data is here, and returns when the API serves the source's. Enables nothing at boot.
    async fn restore(&self, host: &Host, node: &LocalNode, source: &Source) -> Result<()>;

    /// Gives that server a Node, once the lost servers' are gone.
    async fn register_restored(&self, host: &Host, node: &LocalNode) -> Result<()>;

    /// Restarts an agent's kubelet, but not its pods, unless a restore has made its watches start again.
    async fn drop_cache(&self, host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<()>;
}

/// Stops a node, and erases it.
#[async_trait(?Send)]
pub trait Teardown {
    /// Stops the services and their containers, now and at boot, and keeps the data.
    async fn halt(&self, host: &Host, setup: &Setup) -> Result<()>;

    /// Halts, and erases the cluster's state from this machine alone. Programs and images stay.
    async fn wipe(&self, host: &Host, setup: &Setup) -> Result<()>;

    /// What `node reset` removes beyond `wipe`, to leave a blank image.
    fn reset_steps(&self, setup: &Setup) -> Vec<Step>;
}

//! Calico and Cilium, as techno-tim's playbook installs them.

use super::{Given, Result, Translator, Unknown, as_flag, as_networks, as_number, as_text, as_words, values};
use serde_json::{Value, json};

impl Translator {
    /// The playbook chooses by which interface variable is defined.
    pub(super) fn chosen_network(&self) -> Option<&'static str> {
        let is_chosen = |name: &&str| !self.holders(&format!("{name}_iface")).is_empty();
        ["cilium", "calico"]
            .into_iter()
            .find(is_chosen)
            .filter(|_| self.playbook == super::Playbook::TechnoTim)
    }

    pub(super) fn pod_network(&mut self) -> Result<()> {
        let Some(name) = self.chosen_network() else { return Ok(()) };
        let variable = format!("{name}_iface");
        let host = self.holders(&variable).swap_remove(0);
        let Some(chooser) = self.of_host(&host, &variable)? else { return Ok(()) };
        self.set(&format!("cni.{name}"), json!({}), &chooser);
        self.carry(&format!("{name}_tag"), &format!("cni.{name}.version"), as_text)?;
        self.carry("cluster_cidr", "podCidrs", as_networks)?;
        if name == "calico" { self.calico() } else { self.cilium() }
    }

    fn calico(&mut self) -> Result<()> {
        self.carry("calico_ebpf", "cni.calico.ebpf", as_flag)?;
        self.carry("calico_encapsulation", "cni.calico.encapsulation", as_text)?;
        self.carry("calico_blockSize", "cni.calico.blockSize", as_number)?;
        self.carry("calico_natOutgoing", "cni.calico.natOutgoing", |value| {
            (values::text(value).eq_ignore_ascii_case("enabled") || values::is_true(value)).into()
        })?;
        match self.known("calico_nodeSelector")? {
            Some(selector) if selector.text() == "all()" => self.account.implied(&selector.origin),
            Some(selector) => {
                self.account.leave(&selector.origin, "give your own ipPools in `cni.calico.installation`")
            }
            None => {}
        }
        Ok(())
    }

    fn cilium(&mut self) -> Result<()> {
        if let Some(interface) = self.shared_interface("cilium_iface")?.filter(|it| it.text() != "auto") {
            self.set("cni.cilium.values.devices", interface.text(), &interface);
        }
        self.carry("cilium_mode", "cni.cilium.routing", |mode| match values::text(mode).as_str() {
            "routed" | "tunnel" => "vxlan".into(),
            other => other.into(),
        })?;
        self.carry("cilium_hubble", "cni.cilium.hubble", as_flag)?;
        self.carry("cilium_envoy", "cni.cilium.values.envoy.enabled", as_flag)?;
        self.carry("enable_bpf_masquerade", "cni.cilium.values.bpf.masquerade", as_flag)?;
        if let Some(replacement) = self.known("kube_proxy_replacement")? {
            // Older releases of Cilium said `strict`.
            let replaces = replacement.is_true() || replacement.text() == "strict";
            self.set("cni.cilium.kubeProxyReplacement", replaces, &replacement);
            if replaces {
                self.carry("bpf_lb_algorithm", "cni.cilium.loadBalancer.algorithm", as_text)?;
                self.carry("bpf_lb_mode", "cni.cilium.loadBalancer.mode", as_text)?;
            }
        }
        if self.is_on("cilium_bgp")? {
            let names = ["cilium_bgp_my_asn", "cilium_bgp_peer_address", "cilium_bgp_peer_asn"];
            let addresses = self.required("cilium_bgp_lb_cidr")?;
            // Neither is valid without the other.
            let (bgp, sources) = self.bgp(names, Some("cilium_bgp_neighbors"))?;
            let both = json!({"bgp": bgp, "addresses": as_words(&addresses.value)});
            sources.iter().chain([&addresses]).for_each(|given| self.set("cni.cilium", both.clone(), given));
            self.carry("cilium_exportPodCIDR", "cni.cilium.exportPodCidr", as_flag)?;
        }
        Ok(())
    }

    /// An interface that is named, and the same for every host. Otherwise the add-on finds its own.
    pub(super) fn shared_interface(&mut self, name: &str) -> Result<Option<Given>> {
        let mut all = Vec::new();
        for host in self.holders(name) {
            all.extend(self.of_host(&host, name)?);
        }
        let Some(first) = all.first().cloned() else { return Ok(None) };
        if all.iter().any(|other| other.value != first.value) {
            self.account.leave(
                &first.origin,
                "differs between hosts, so the add-on finds each node's interface itself",
            );
        } else if first.text().is_empty()
            || Unknown::exactly(&first.text()) == Some(Unknown::DefaultInterface)
        {
            self.account.implied(&first.origin);
        } else {
            return first.known().map(Some);
        }
        Ok(None)
    }

    /// A `bgp` map, and the variables that went into it. The playbook adds any `LIST__suffix` to `list`.
    pub(super) fn bgp(
        &mut self,
        [asn, address, peer_asn]: [&str; 3],
        list: Option<&str>,
    ) -> Result<(Value, Vec<Given>)> {
        let peer = |address: &Value, asn: &Value| json!({"address": as_text(address), "asn": as_number(asn)});
        let (mut sources, mut peers) = (vec![self.required(asn)?], Vec::new());
        let is_list = |name: &&String| list.is_some_and(|list| name.split("__").next() == Some(list));
        for name in Vec::from_iter(self.evaluator.inventory.variables.keys().filter(is_list).cloned()) {
            for host in self.holders(&name) {
                let Some(given) = self.of_host(&host, &name)?.map(Given::known).transpose()? else {
                    continue;
                };
                for item in values::items(&given.value) {
                    let peer = peer(&item["peer_address"], &item["peer_asn"]);
                    peers.extend((!peers.contains(&peer)).then_some(peer));
                }
                sources.extend(sources.iter().all(|known| known.origin != given.origin).then_some(given));
            }
        }
        if peers.is_empty() {
            let single = [self.required(address)?, self.required(peer_asn)?];
            peers.push(peer(&single[0].value, &single[1].value));
            sources.extend(single);
        }
        Ok((json!({"asn": as_number(&sources[0].value), "peers": peers}), sources))
    }
}

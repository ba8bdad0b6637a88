//! kube-vip and MetalLB, as techno-tim's playbook installs them.

use super::{Given, Result, Translator, as_text, as_words};
use serde_json::json;

impl Translator {
    /// There is no floating address if the endpoint is a server's own.
    pub(super) fn kube_vip(&mut self, floating: Option<Given>) -> Result<()> {
        let Some(address) = self.known("kube_vip_endpoint")?.or(floating) else {
            self.account.note("kube-vip is left out: it needs an address that no machine has.".into());
            return Ok(());
        };
        self.set("addons.kubeVip", json!({"address": address.text()}), &address);
        self.carry("kube_vip_tag_version", "addons.kubeVip.version", as_text)?;
        if let Some(interface) = self.shared_interface("kube_vip_iface")? {
            self.set("addons.kubeVip.interface", interface.text(), &interface);
        }
        let uses_bgp = self.is_on("kube_vip_bgp")?;
        if uses_bgp {
            let names = ["kube_vip_bgp_as", "kube_vip_bgp_peeraddress", "kube_vip_bgp_peeras"];
            let (bgp, sources) = self.bgp(names, Some("kube_vip_bgp_peers"))?;
            sources.iter().for_each(|given| self.set("addons.kubeVip.bgp", bgp.clone(), given));
        }
        match self.known("kube_vip_arp")? {
            Some(arp) if arp.is_true() != uses_bgp => self.account.implied(&arp.origin),
            Some(arp) => self
                .account
                .leave(&arp.origin, "kube-vip announces by BGP if that is on, and otherwise by ARP"),
            None => {}
        }
        if let Some(range) = self.known("kube_vip_lb_ip_range")? {
            self.set("addons.kubeVip.cloudProvider", json!({"addresses": as_words(&range.value)}), &range);
            self.carry(
                "kube_vip_cloud_provider_tag_version",
                "addons.kubeVip.cloudProvider.version",
                as_text,
            )?;
        }
        Ok(())
    }

    pub(super) fn metallb(&mut self) -> Result<()> {
        if !self.holders("kube_vip_lb_ip_range").is_empty() || self.is_on("cilium_bgp")? {
            return Ok(());
        }
        let Some(range) = self.known("metal_lb_ip_range")? else { return Ok(()) };
        self.set("addons.metallb", json!({"addresses": as_words(&range.value)}), &range);
        self.carry("metal_lb_type", "addons.metallb.backend", as_text)?;
        self.carry("metal_lb_controller_tag_version", "addons.metallb.version", as_text)?;
        self.carry("metal_lb_speaker_tag_version", "addons.metallb.version", as_text)?;
        let mode = self.required("metal_lb_mode")?;
        self.account.implied(&mode.origin);
        match mode.text().to_ascii_lowercase().as_str() {
            "layer2" => self.carry("metal_lb_interfaces", "addons.metallb.interfaces", as_words),
            "bgp" => {
                let (bgp, sources) = self.bgp(
                    ["metal_lb_bgp_my_asn", "metal_lb_bgp_peer_address", "metal_lb_bgp_peer_asn"],
                    None,
                )?;
                sources.iter().for_each(|given| self.set("addons.metallb.bgp", bgp.clone(), given));
                Ok(())
            }
            _ => Err(mode.refuse("neither layer2 nor bgp")),
        }
    }
}

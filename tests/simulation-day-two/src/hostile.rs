//! Root on an agent, with that agent's keys and with a pod network's right to patch the status of any Node.

use crate::world::World;
use nodeseed_core::model::node_labels::GRANTED;
use nodeseed_core::model::reports::{Order, Report, Terms};
use nodeseed_core::spec::Span;

const AT_ONCE: Terms = Terms { deadline: Span::Seconds(0), patience: None };

impl World {
    pub fn run_hostile_agent(&mut self) {
        let nodes = self.api.nodes().clone();
        let Some(node) = self.rng.choice(nodes.values()).filter(|_| self.has_quorum()) else { return };
        let Some(own) =
            self.machines.iter().find(|machine| !machine.is_server()).map(|it| it.journal.key.clone())
        else {
            return;
        };
        let (name, today, entry) = (&node.name, self.today(), self.api.state.roster.nodes.get(&node.name));
        // Until the keeper has seen a Node, its labels are all that tells whose it is.
        let is_pinned = entry.is_some_and(|entry| entry.uid == node.uid && entry.report.is_some());
        let is_another = entry.is_some_and(|entry| entry.id != Some(own.node_id()));
        let (sequence, is_server) =
            (entry.map_or(0, |entry| entry.sequence()), entry.is_some_and(|entry| entry.is_server));
        let deed = self.rng.u8(..10);
        self.note(format!("FAULT the hostile agent does deed {deed} to {name}"));
        match deed {
            0 => self.patch(name, |node| {
                (node.labels.progress.leaving, node.labels.agrees) = (Some(AT_ONCE), true)
            }),
            1 => self.patch(name, |node| {
                (node.labels.progress.turn, node.labels.renews) = (Some(GRANTED.into()), true)
            }),
            2 => self.patch(name, |node| node.labels.is_server ^= true),
            3 if is_pinned => self.annotate(name, None, false, |node| {
                (node.labels.signs, node.labels.id) = (false, Some(own.node_id()))
            }),
            4 if is_another && is_pinned => {
                let report = Report {
                    sequence: sequence + 1,
                    agrees: true,
                    leaves: Some(AT_ONCE),
                    ..Report::default()
                };
                self.annotate(name, Some(report.sign(&node.uid, &own, &self.keys.agent)), false, |_| {});
            }
            5 => {
                let order = Order { sequence, leave: Some(Span::Seconds(0)), ..Order::default() };
                self.annotate(name, Some(order.sign(&node.uid, &self.keys.agent)), true, |_| {});
            }
            6 if is_server => {
                self.patch(name, |node| (node.is_ready, node.silent_since) = (false, Some(today)))
            }
            _ => {
                let earlier = Vec::from_iter(
                    self.api.signed.iter().filter(|(of, ..)| of == name || deed == 9).cloned(),
                );
                if let Some((_, text, is_order)) = self.rng.choice(earlier) {
                    self.annotate(name, Some(text), is_order, |_| {});
                }
            }
        }
    }
}

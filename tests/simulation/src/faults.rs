//! What goes wrong, and when.

use crate::world::{Disk, MINUTE, Millis, SECOND, World};
use Fault::*;
use nodeseed_core::model::status::Progress;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Crash,
    PowerCut,
    DiskMissing,
    Reimage,
    Partition,
    SeedRestart,
    SeedEmptied,
    SeedLosesWrites,
    FailedCall,
    LostRequest,
    LostReply,
    LateRequest,
    LateReply,
    RepeatedRequest,
}

impl Fault {
    /// Those that can strike at any moment.
    const SUDDEN: [Self; 8] =
        [Crash, PowerCut, DiskMissing, Reimage, Partition, SeedRestart, SeedEmptied, SeedLosesWrites];
    pub const OF_MESSAGES: [Self; 5] = [LostRequest, LostReply, LateRequest, LateReply, RepeatedRequest];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::SUDDEN.into_iter().chain([FailedCall]).chain(Self::OF_MESSAGES)
    }

    /// Chances in 10,000 at one opportunity, in a storm of the least strength.
    fn base_rate(self) -> u32 {
        match self {
            Reimage | SeedRestart | SeedEmptied | SeedLosesWrites => 4,
            Crash | PowerCut | DiskMissing | Partition => 15,
            _ => 150,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Moment {
    Before,
    During,
    After,
}

const RARE_CALLS: [&str; 10] =
    ["open", "claim", "renew", "release", "found", "halt", "wipe", "join", "withdraw", "refill"];
pub const LATEST_MESSAGE: Millis = 2 * MINUTE;
const LONGEST_PARTITION: Millis = 150 * SECOND;

#[derive(Default)]
pub struct Weather {
    /// Empty in a calm.
    rates: Vec<(Fault, u32)>,
    /// The calls round which faults are far likelier.
    focus: Vec<&'static str>,
    /// Until then, something may keep a server from holding the join slot.
    pub unsteady_until: Millis,
}

impl World {
    /// Each storm has only some kinds of fault, so that no kind always drowns the others.
    pub fn begin_storm(&mut self) {
        let strong = |faults: &[Fault]| faults.iter().map(|&fault| (fault, 4 * fault.base_rate())).collect();
        (self.weather.rates, self.weather.focus) = match self.rng.u8(..10) {
            // Chance alone seldom leaves a founder in doubt, or has one follow another.
            0 | 1 => (strong(&[Partition, SeedEmptied, LostReply, LateRequest]), vec!["open", "publish"]),
            2 => (strong(&[FailedCall, LateRequest, RepeatedRequest]), vec!["found", "release"]),
            3 => (strong(&[Partition, SeedLosesWrites, LostReply]), vec!["publish"]),
            4 => (strong(&[FailedCall, DiskMissing]), vec!["wipe", "join"]),
            _ => {
                let rates = Fault::all()
                    .map(|fault| (fault, [0, 0, 1, 2, 4][self.rng.usize(..5)] * fault.base_rate()));
                let rates = rates.filter(|(_, rate)| *rate > 0).collect();
                let publish = self.rng.bool().then_some("publish");
                (rates, RARE_CALLS.into_iter().filter(|_| self.rng.u8(..5) == 0).chain(publish).collect())
            }
        };
        self.note(format!("storm: {:?}, most of all round {:?}", self.weather.rates, self.weather.focus));
    }

    pub fn end_storm(&mut self) {
        self.weather.rates.clear();
        self.note("calm");
    }

    /// Whether this fault strikes `call` now.
    pub fn strikes(&mut self, fault: Fault, call: &str) -> bool {
        let Some(&(_, rate)) = self.weather.rates.iter().find(|(kind, _)| *kind == fault) else {
            return false;
        };
        let rate = match call {
            _ if !self.weather.focus.contains(&call) => rate,
            "publish" if fault != Reimage => (rate * 100).min(2500),
            _ if matches!(fault, Crash | PowerCut | DiskMissing | Partition) => rate * 30,
            _ => (rate * 10).min(6000),
        };
        let struck = self.rng.u32(..10_000) < rate;
        if struck {
            self.tally.count("faults", format!("{fault:?}"));
            let hits_slot = Fault::OF_MESSAGES.contains(&fault) && call.ends_with("slot");
            if hits_slot || matches!(fault, Partition | SeedRestart | SeedEmptied | SeedLosesWrites) {
                self.unsettle_seed();
            }
        }
        struck
    }

    pub fn unsettle_seed(&mut self) {
        self.weather.unsteady_until = self.now() + LONGEST_PARTITION + 2 * MINUTE;
    }

    /// An opportunity for a sudden fault.
    pub fn tempt_fate(&mut self, node: usize, moment: Moment, call: &str) {
        let Some(fault) = Fault::SUDDEN.into_iter().find(|&fault| self.strikes(fault, call)) else { return };
        self.note_of(node, format!("FAULT {fault:?} {moment:?} {call}"));
        if matches!(fault, Crash | PowerCut) {
            self.tally.count("crashes and power cuts", format!("{call}: {moment:?}"));
        }
        let outage = if self.rng.bool() { self.rng.u64(..SECOND) } else { self.rng.u64(..90 * SECOND) };
        match fault {
            Crash => self.kill(node, SECOND + outage / 20),
            PowerCut => self.cut_power(node, 5 * SECOND + outage),
            DiskMissing => self.boot_without_disk(node, 5 * SECOND + outage),
            Reimage => self.reimage(node, 5 * SECOND + outage),
            Partition => self.nodes[node].cut_off_until = self.now() + self.rng.u64(..LONGEST_PARTITION),
            SeedRestart => {
                self.store.found.boot += if self.rng.bool() { "+" } else { "" };
                self.restart_seed(outage);
            }
            SeedLosesWrites => self.lose_seed_writes(outage / 4),
            _ => self.empty_seed(if outage < SECOND { 0 } else { outage / 4 }),
        }
    }

    pub fn kill(&mut self, node: usize, outage: Millis) {
        let back_at = self.now() + outage;
        let node = &mut self.nodes[node];
        node.back_at = node.back_at.max(back_at);
        node.in_join = false;
        node.progress = Progress::default();
        if std::mem::take(&mut node.alive) {
            node.killed.notify_one();
        }
    }

    pub fn cut_power(&mut self, node: usize, outage: Millis) {
        if self.nodes[node].running {
            self.nodes[node].powered_off_at = self.now();
        }
        self.kill(node, outage);
        self.nodes[node].powered = false;
        self.nodes[node].running = false;
    }

    pub fn reimage(&mut self, node: usize, outage: Millis) {
        self.cut_power(node, outage);
        self.nodes[node].disk = Disk::default();
    }

    pub fn is_cut_off(&self, node: usize) -> bool {
        self.nodes[node].cut_off_until > self.now()
    }
}

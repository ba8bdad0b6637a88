//! The clauses of the rules of change. A simulation takes each out in turn, to show that its checks notice. Without
//! the feature `removals` every clause holds.

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Clause {
    // Orders come only from where agents cannot write
    SignedRequests,
    SignedOrders,
    PinnedKeys,
    ServersProveKey,
    NoReplays,
    // One budget
    OneBudget,
    KeeperChecksQuorum,
    ServerChecksQuorum,
    Grace,
    // Every write is conditional
    ConditionalState,
    ConditionalNodes,
    Terms,
    // Set aside, never erase
    SetAside,
    RemovedOnQuorumsWord,
    // Judge a change by its effect
    OnlyEffectsRestart,
    // Trouble stays local
    RenewalsGoOn,
    Withdrawal,
    // Mass removal has a brake
    Brake,
    // A node that is out knows it
    DeletedAgentsAreWoken,
    RemovedNodesReturn,
    AddressesAreFollowed,
    // Mixed versions are normal
    SerialsNameContent,
    UnknownKeysPassOn,
    ReleasedTurnsCount,
}

#[cfg(feature = "removals")]
thread_local!(static REMOVED: std::cell::Cell<Option<Clause>> = const { std::cell::Cell::new(None) });

/// For this thread.
#[cfg(feature = "removals")]
pub fn remove(clause: Option<Clause>) {
    REMOVED.set(clause);
}

impl Clause {
    pub(crate) fn holds(self) -> bool {
        #[cfg(feature = "removals")]
        if REMOVED.get() == Some(self) {
            return false;
        }
        true
    }
}

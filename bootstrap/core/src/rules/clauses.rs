//! The clauses of the rules of change, of restores and of admission. A simulation takes each out in turn, to show that its checks notice. Without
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
    // A reboot and a new key are changes too
    RebootsHalt,
    KeysKeepStep,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RestoreClause {
    // A restore is a founding from data
    OrderOutlastsOpen,
    FounderKeepsSource,
    PinsBeforePublishing,
    // It begins with an order
    OrderStopsServers,
    SurvivorsKeepData,
    // Roll call
    KnownServersAnswer,
    ListedServersAnswer,
    ListFollowsAnswers,
    // An unattended order
    AllAgreeOnOutage,
    OutageLasts,
    // The source
    NewestDataWins,
    QuorumNeedsChoice,
    // Each era is its own
    RevisionsRise,
    ReturningServersStop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum AdmissionClause {
    // Evidence is bound to the machine's key
    TpmsAreProven,
    TpmsAreTheListedOnes,
    CloudRolesAreThePools,
    // The spec decides the role
    SpecChoosesPool,
    ServersAreNamed,
    MemoryKeepsPool,
    // One key for each machine
    NoSecondKey,
    // The seed only carries
    NoReplays,
    ApprovalsCountOnce,
    SignedAnswers,
}

macro_rules! removable {
    ($($type:ident in $removed:ident),*) => {$(
        #[cfg(feature = "removals")]
        thread_local!(static $removed: std::cell::Cell<Option<$type>> = const { std::cell::Cell::new(None) });

        impl $type {
            /// For this thread.
            #[cfg(feature = "removals")]
            pub fn remove(clause: Option<Self>) {
                $removed.set(clause);
            }

            pub fn holds(self) -> bool {
                #[cfg(feature = "removals")]
                if $removed.get() == Some(self) {
                    return false;
                }
                true
            }
        }
    )*};
}

removable!(Clause in OF_CHANGE, RestoreClause in OF_RESTORES, AdmissionClause in OF_ADMISSION);

//! Who may keep a connection.
//!
//! Strangers, who have shown no key yet, share one stock by address. Members share another by cluster and role.
//! When a stock runs out, the party that holds most of it loses its oldest connection. So a party may use all
//! that is free, as a fleet behind one address does, and yet can keep nobody else out.

use super::source_of;
use crate::limits::STRANGER_BYTES;
use crate::metrics::{Counted, METRICS};
use nodeseed_protocol::Caller;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use tokio::sync::Notify;

/// A root id and a caller.
type Member = (String, u8);

pub struct Gate {
    strangers: Mutex<Stock<IpAddr>>,
    members: Mutex<Stock<Member>>,
    arrivals: AtomicU64,
}

/// One connection's place.
pub struct Seat {
    pub address: IpAddr,
    gate: Arc<Gate>,
    number: u64,
    standing: Mutex<(Standing, Counted)>,
    eviction: Arc<Notify>,
}

enum Standing {
    Stranger { bytes: usize },
    Member(Member),
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("seating does not panic")
}

impl Gate {
    pub fn new(strangers: usize) -> Arc<Self> {
        let strangers = Mutex::new(Stock::new(strangers * STRANGER_BYTES));
        Arc::new(Self { strangers, members: Mutex::new(Stock::new(0)), arrivals: AtomicU64::new(0) })
    }

    pub fn limit_members(&self, most: usize) {
        locked(&self.members).size = most;
    }

    pub fn seat(self: &Arc<Self>, address: IpAddr) -> Arc<Seat> {
        let seat = Seat {
            address: address.to_canonical(),
            gate: self.clone(),
            number: self.arrivals.fetch_add(1, Ordering::Relaxed),
            standing: Mutex::new((Standing::Stranger { bytes: 0 }, Counted::new(&METRICS.strangers))),
            eviction: Arc::default(),
        };
        locked(&self.strangers).hold(source_of(address), seat.number, STRANGER_BYTES, &seat.eviction);
        Arc::new(seat)
    }
}

impl Seat {
    pub async fn evicted(&self) {
        self.eviction.notified().await;
    }

    pub fn is_strangers(&self) -> bool {
        matches!(locked(&self.standing).0, Standing::Stranger { .. })
    }

    /// Notes memory that the connection may have taken. An ordinary request weighs no more than silence.
    pub fn charge(&self, more: usize) {
        if let (Standing::Stranger { bytes }, _) = &mut *locked(&self.standing) {
            *bytes += more;
            if *bytes > STRANGER_BYTES {
                locked(&self.gate.strangers).hold(
                    source_of(self.address),
                    self.number,
                    *bytes,
                    &self.eviction,
                );
            }
        }
    }

    /// False if the seed is full and nobody holds more of it than this party.
    pub fn join(&self, root_id: &str, caller: Caller) -> bool {
        let (mut standing, party) = (locked(&self.standing), (root_id.to_owned(), caller as u8));
        // A proxy sends anyone's requests down one connection. It counts for the first.
        if matches!(standing.0, Standing::Member(_)) {
            return true;
        }
        let mut members = locked(&self.gate.members);
        if !members.has_room_for(&party) {
            return false;
        }
        members.hold(party.clone(), self.number, 1, &self.eviction);
        drop(members);
        locked(&self.gate.strangers).release(&source_of(self.address), self.number);
        *standing = (Standing::Member(party), Counted::new(&METRICS.connections));
        true
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        match &locked(&self.standing).0 {
            Standing::Stranger { .. } => {
                locked(&self.gate.strangers).release(&source_of(self.address), self.number)
            }
            Standing::Member(party) => locked(&self.gate.members).release(party, self.number),
        };
    }
}

struct Stock<Party> {
    size: usize,
    used: usize,
    shares: BTreeMap<Party, Share>,
    /// The last is the next to lose a seat: the largest share, and among equals the one with the oldest.
    ranking: BTreeSet<(usize, Reverse<u64>, Party)>,
}

#[derive(Default)]
struct Share {
    used: usize,
    seats: BTreeMap<u64, (usize, Arc<Notify>)>,
}

impl<Party: Ord + Clone> Stock<Party> {
    fn new(size: usize) -> Self {
        Self { size, used: 0, shares: BTreeMap::new(), ranking: BTreeSet::new() }
    }

    fn has_room_for(&self, party: &Party) -> bool {
        let own = self.shares.get(party).map_or(0, |share| share.used);
        self.used < self.size || self.ranking.last().is_some_and(|(largest, ..)| *largest > own + 1)
    }

    /// Sets what a seat holds, and evicts until all fits.
    fn hold(&mut self, party: Party, seat: u64, amount: usize, eviction: &Arc<Notify>) {
        self.replace(&party, seat, Some((amount, eviction.clone())));
        while self.used > self.size
            && let Some((_, Reverse(oldest), largest)) = self.ranking.last().cloned()
            && let Some(eviction) = self.release(&largest, oldest)
        {
            eviction.notify_one();
        }
    }

    fn release(&mut self, party: &Party, seat: u64) -> Option<Arc<Notify>> {
        self.replace(party, seat, None)
    }

    fn replace(
        &mut self,
        party: &Party,
        seat: u64,
        held: Option<(usize, Arc<Notify>)>,
    ) -> Option<Arc<Notify>> {
        let rank = |share: &Share| Some((share.used, Reverse(*share.seats.keys().next()?), party.clone()));
        let mut share = self.shares.remove(party).unwrap_or_default();
        if let Some(rank) = rank(&share) {
            self.ranking.remove(&rank);
        }
        let before = share.seats.remove(&seat);
        let [less, more] = [&before, &held].map(|held| held.as_ref().map_or(0, |(amount, _)| *amount));
        (share.used, self.used) = (share.used + more - less, self.used + more - less);
        share.seats.extend(held.map(|held| (seat, held)));
        if let Some(rank) = rank(&share) {
            self.ranking.insert(rank);
            self.shares.insert(party.clone(), share);
        }
        before.map(|(_, eviction)| eviction)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::FutureExt;

    fn evicted(seats: &[Arc<Seat>]) -> Vec<usize> {
        (0..seats.len()).filter(|&index| seats[index].evicted().now_or_never().is_some()).collect()
    }

    #[test]
    fn the_address_that_holds_most_loses_its_oldest() {
        let gate = Gate::new(4);
        let seats = [1, 2, 2, 2, 2, 3].map(|host| gate.seat([192, 0, 2, host].into()));
        assert_eq!(evicted(&seats), [1, 2]);
        seats[5].charge(3 * STRANGER_BYTES);
        assert_eq!(evicted(&seats), [5]);
        drop(seats);
        let strangers = locked(&gate.strangers);
        assert!(strangers.used == 0 && strangers.shares.is_empty() && strangers.ranking.is_empty());
    }

    #[test]
    fn among_many_addresses_the_oldest_goes_and_a_member_never_does() {
        let gate = Gate::new(2);
        gate.limit_members(1);
        let mut seats = vec![gate.seat([192, 0, 2, 9].into())];
        assert!(seats[0].join("one", Caller::Agent));
        seats.extend([2, 1, 3].map(|host| gate.seat([192, 0, 2, host].into())));
        assert_eq!(evicted(&seats), [1]);
    }
}

//! Workers with no network around them, for the micro-benchmarks and the allocation test.

pub mod peers;
pub mod traffic;

use std::sync::Arc;

use matip_engine::{Engine, Reconfiguration, Topology};

use self::peers::Peers;
use self::traffic::Workload;

/// A switch and its peers, which take turns in one thread.
pub trait Rig: Sized {
    fn new(workload: Workload) -> (Self, Arc<Topology>);

    fn peers(&mut self) -> &mut Peers;

    fn engines(&mut self) -> impl Iterator<Item = &mut Engine>;

    fn peers_turn(&mut self);

    fn workers_turn(&mut self);

    /// Opens every session, and moves each link to its session's worker, as a busy switch soon does.
    fn start(workload: Workload) -> Self {
        let (mut rig, old) = Self::new(workload);
        rig.until(Self::workers_turn, |rig| rig.peers().are_open());
        let owners: Vec<_> = rig.engines().flat_map(|engine| engine.better_owners()).collect();
        let names: Vec<_> = old.links().map(|(_, link)| link.name.clone()).collect();
        let new = old.successor(&workload.config(), &names, &[], |_, _| true).with_owners(&owners);
        let change = Reconfiguration::new(old, new.into());
        for step in change.steps() {
            let mut finished = vec![false; workload.workers];
            rig.until(Self::workers_turn, |rig| {
                for (engine, finished) in rig.engines().zip(&mut finished) {
                    *finished = *finished || engine.reconfigure(&change, step);
                }
                !finished.contains(&false)
            });
        }
        rig
    }

    fn until(&mut self, mut workers_turn: impl FnMut(&mut Self), mut is_done: impl FnMut(&mut Self) -> bool) {
        for _ in 0..10_000 {
            self.peers_turn();
            workers_turn(self);
            if is_done(self) {
                return;
            }
        }
        panic!("the traffic has stalled");
    }

    /// Runs until the peers have got about so many more deliveries. Returns how many messages and deliveries they got.
    fn relay(&mut self, deliveries: u64, workers_turn: impl FnMut(&mut Self)) -> [u64; 2] {
        (self.peers().messages, self.peers().deliveries) = (0, 0);
        self.until(workers_turn, |rig| rig.peers().deliveries >= deliveries);
        [self.peers().messages, self.peers().deliveries]
    }
}

//! In steady state, a message's way through the engine allocates nothing.

#[path = "../benches/rig/engines.rs"]
mod engines;
#[path = "../benches/rig/mod.rs"]
mod rig;

use engines::Engines;
use rig::Rig;
use rig::traffic::WORKLOADS;

/// Returns the allocations in the workers' turns.
fn allocations(rig: &mut Engines, deliveries: u64) -> u64 {
    let mut count = 0;
    rig.relay(deliveries, |rig| count += allocation_counter::measure(|| rig.workers_turn()).count_total);
    count
}

/// With random traffic, some buffer now and then has to hold more than ever before. Those workloads are left out.
#[test]
fn the_engine_does_not_allocate_in_steady_state() {
    assert!(
        allocations(&mut Engines::new(WORKLOADS[0]).0, 1) > 0,
        "opening sessions shows that allocations are seen"
    );
    for workload in
        WORKLOADS.into_iter().filter(|it| !it.name.starts_with("random") && !it.name.starts_with("hub"))
    {
        let mut rig = Engines::start(workload);
        allocations(&mut rig, 60_000);
        assert_eq!(allocations(&mut rig, 15_000), 0, "{}", workload.name);
    }
}

/// The peers compare every byte with what the mix has worked out, also while links move between workers.
#[test]
fn a_hub_on_many_workers_delivers_its_mix() {
    let mut rig = Engines::start(WORKLOADS.into_iter().find(|it| it.name == "hub-32").unwrap());
    let [messages, deliveries] = rig.relay(30_000, Engines::workers_turn);
    assert!(
        (2 * messages..4 * messages).contains(&deliveries),
        "{messages} messages made {deliveries} deliveries"
    );
    assert_eq!(rig.engines().flat_map(|engine| engine.better_owners()).count(), 0);
}

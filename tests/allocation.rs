//! In steady state, a message's way through the engine allocates nothing.

#[path = "../benches/rig/mod.rs"]
mod rig;

use rig::engine::Rig;
use rig::traffic::WORKLOADS;

#[test]
fn the_engine_does_not_allocate_in_steady_state() {
    for (workload, batap) in WORKLOADS.into_iter().flat_map(|workload| [(workload, false), (workload, true)])
    {
        let mut rig = Rig::new(workload, batap);
        let mut rounds =
            |count| allocation_counter::measure(|| (0..count).for_each(|_| _ = rig.round())).count_total;
        assert!(rounds(20) > 0, "warming up allocates, which shows that allocations are seen");
        assert_eq!(rounds(120), 0, "{} with batap = {batap}", workload.name);
    }
}

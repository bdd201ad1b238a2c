//! The rate of bulk transfers, against the capacity of the path and against theory.

use std::time::Duration;

use super::application::Plan;
use super::path::{Bottleneck, PathConfig};
use super::scenario::{ConnectionPlan, Scenario};
use super::world::World;
use super::{CLIENT, SERVER};
use crate::support::{MILLISECOND, SECOND};

/// The payload of a full segment with a timestamp, and its share of the packet.
const MSS: f64 = 1448.0;
const PAYLOAD_SHARE: f64 = MSS / 1500.0;

/// Clients that write without end, beginning at these times, on a path with this round trip.
fn bulk(round_trip: Duration, starts: &[Duration]) -> Scenario {
    let writer = Plan { bytes: 1 << 30, largest_write: 1 << 20, ..Plan::default() };
    let applications = [writer, Plan { takes_offers: 1.0, ..Plan::default() }];
    let connection = |&dial_after| ConnectionPlan { dial_after, applications: applications.clone() };
    let path = PathConfig { delay: round_trip / 2, ..PathConfig::default() };
    let connections = starts.iter().map(connection).collect();
    Scenario { offloads_checksum: true, paths: [path.clone(), path], connections, ..Scenario::default() }
}

/// The bytes a second that each server reads between the two times.
fn rates(scenario: &Scenario, from: Duration, to: Duration) -> Vec<f64> {
    let mut world = World::new(scenario, false);
    let mut read_by = |time| {
        world.run_until(time);
        Vec::from_iter(world.connections.iter().map(|it| it.applications[SERVER].status.read as f64))
    };
    let (before, after) = (read_by(from), read_by(to));
    before.iter().zip(after).map(|(before, after)| (after - before) / (to - from).as_secs_f64()).collect()
}

/// 100 Mbit/s over 200 ms holds 2.5 MB, which slow start reaches in nine round trips.
#[test]
fn a_long_fat_path_is_filled_within_three_seconds() {
    let mut scenario = bulk(200 * MILLISECOND, &[Duration::ZERO]);
    scenario.paths[CLIENT].bottleneck =
        Some(Bottleneck { bytes_per_second: 12_500_000, queue_bytes: 2_500_000 });
    let share = rates(&scenario, 3 * SECOND, 5 * SECOND)[0] / (12_500_000.0 * PAYLOAD_SHARE);
    assert!(share > 0.95, "{share:.2} of the path is used");
}

/// CUBIC's factor of 0.7 needs a queue of 0.43 of the path's content to keep the link busy.
#[test]
fn a_bottleneck_stays_busy_through_the_losses_at_its_queue() {
    for lacks_sack in [false, true] {
        let mut scenario = bulk(40 * MILLISECOND, &[Duration::ZERO]);
        scenario.middlebox.strips_sack_permitted = lacks_sack;
        scenario.paths[CLIENT].bottleneck =
            Some(Bottleneck { bytes_per_second: 1_250_000, queue_bytes: 25_000 });
        let share = rates(&scenario, 4 * SECOND, 14 * SECOND)[0] / (1_250_000.0 * PAYLOAD_SHARE);
        assert!(share > 0.93, "{share:.2} of the path is used, and lacks_sack is {lacks_sack}");
    }
}

/// With a short queue, slow start ends with some 40 segments lost at once. Filling one hole in each round trip would
/// leave a peer without SACK less than a tenth of the path.
#[test]
fn a_transfer_recovers_from_the_overshoot_of_slow_start() {
    for (lacks_sack, least) in [(false, 0.85), (true, 0.35)] {
        let mut scenario = bulk(40 * MILLISECOND, &[Duration::ZERO]);
        scenario.middlebox.strips_sack_permitted = lacks_sack;
        scenario.paths[CLIENT].bottleneck =
            Some(Bottleneck { bytes_per_second: 5_000_000, queue_bytes: 60_000 });
        let share = rates(&scenario, Duration::ZERO, 3 * SECOND)[0] / (5_000_000.0 * PAYLOAD_SHARE);
        assert!(share > least, "{share:.2} of the path is used, and lacks_sack is {lacks_sack}");
    }
}

/// At these losses CUBIC follows Reno, whose mean window is 1.22 / sqrt(p) segments (RFC 9438, 5.1). The upper bound
/// fails a sender that does not back off as it should.
#[test]
fn the_rate_under_random_loss_is_that_of_the_theory() {
    for (loss, lacks_sack, least) in
        [(0.005, false, 1.0), (0.02, false, 0.9), (0.005, true, 0.9), (0.02, true, 0.8)]
    {
        let mut scenario = bulk(40 * MILLISECOND, &[Duration::ZERO]);
        (scenario.paths[CLIENT].loss, scenario.middlebox.strips_sack_permitted) = (loss, lacks_sack);
        let theory = 1.22 / f64::sqrt(loss) * MSS / 0.040;
        let ratio = rates(&scenario, 3 * SECOND, 33 * SECOND)[0] / theory;
        assert!(
            (least..1.45).contains(&ratio),
            "{ratio:.2} of the theory at {loss}, and lacks_sack is {lacks_sack}"
        );
    }
}

/// RFC 8985, 6.2: the reordering window adapts, so frames that are a little late are not taken for lost.
#[test]
fn mild_reordering_does_not_slow_a_transfer() {
    let mut scenario = bulk(40 * MILLISECOND, &[Duration::ZERO]);
    let path = &mut scenario.paths[CLIENT];
    path.bottleneck = Some(Bottleneck { bytes_per_second: 2_500_000, queue_bytes: 100_000 });
    (path.reordering, path.lateness) = (0.05, 8 * MILLISECOND);
    let share = rates(&scenario, 2 * SECOND, 6 * SECOND)[0] / (2_500_000.0 * PAYLOAD_SHARE);
    assert!(share > 0.9, "{share:.2} of the path is used");
}

#[test]
fn a_late_flow_gets_its_share_of_a_bottleneck() {
    let mut scenario = bulk(40 * MILLISECOND, &[Duration::ZERO, 2 * SECOND]);
    scenario.paths[CLIENT].bottleneck = Some(Bottleneck { bytes_per_second: 1_250_000, queue_bytes: 50_000 });
    let rates = rates(&scenario, 8 * SECOND, 25 * SECOND);
    let shares = Vec::from_iter(rates.iter().map(|rate| rate / (1_250_000.0 * PAYLOAD_SHARE)));
    assert!(shares.iter().all(|&share| share > 0.35) && shares.iter().sum::<f64>() > 0.95, "{shares:.2?}");
}

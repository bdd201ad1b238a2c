//! Reloads, holds and releases, one after the other, while messages flow.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::json;

use crate::harness::*;

on_both_backends!(no_message_is_lost_doubled_or_overtaken);

/// CX is down during the reloads. Its alternate changes between AA and BA, which moves its backlog between workers.
fn no_message_is_lost_doubled_or_overtaken(site: Site) {
    let Some(mut site) = site.with_two_workers() else { return };
    for durability in ["sync", "memory"] {
        site.durability = durability;
        let parts = |round: usize| {
            let limit = if round % 3 == 1 { "queue_limit = 20" } else { "" };
            let cx = format!("alternate = '{}'\nalternate_after = '1h'", ["AA", "BA"][round % 2]);
            let new = format!("[[link]]\nname = 'new-{round}'\nbatap = true\nallow = ['HOST20']");
            [AA.plain(""), BA.plain(limit), CX.plain(&cx), new]
        };
        let hub = site.start(&parts(0));
        let (aa, ba, done) = (hub.plain(AA), hub.plain(BA), AtomicBool::new(false));
        let sent = std::thread::scope(|scope| {
            let sender = scope.spawn(|| {
                let send = |number| {
                    aa.send(&[data(&numbered("BA", number)), data(&numbered("CX", number))].concat());
                    std::thread::sleep(Duration::from_micros(100));
                };
                let sent = (0..20_000).take_while(|_| !done.load(Relaxed)).map(send).count();
                aa.send_data(&message("QU LHRKKBA", "END"));
                sent
            });
            let receiver = scope.spawn(|| {
                let messages =
                    std::iter::repeat_with(|| ba.payload()).take_while(|payload| !payload.contains("END"));
                messages
                    .enumerate()
                    .inspect(|(number, payload)| assert_eq!(*payload, numbered("BA", *number)))
                    .count()
            });
            for round in 1..=20 {
                assert_eq!(hub.reload(&parts(round))["reconnecting"], json!({"CX": ["alternate"]}));
                let held = ["BA", "AA"][round % 2];
                hub.post(&format!("/links/{held}/hold"), json!({"intake": held == "AA"}));
                hub.post(&format!("/links/{held}/release"), json!({}));
            }
            done.store(true, Relaxed);
            let sent = sender.join().unwrap();
            assert_eq!(receiver.join().unwrap(), sent);
            sent
        });
        let cx = hub.plain(CX);
        (0..sent).for_each(|number| cx.expect_data(&numbered("CX", number)));
        hub.expect_count("delivered", 2 * sent + 1);
        assert_eq!(hub.count("sessions_ended"), 0);
    }
}

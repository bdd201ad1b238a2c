//! What a connection holds in memory, and how its receive window grows.

use super::harness::Script;

const GUARANTEED: usize = 16 << 10;

fn held(script: &Script) -> usize {
    script.host.count("buffer_bytes") as usize
}

#[test]
fn a_connection_holds_buffers_only_while_bytes_wait() {
    for mut script in Script::variants() {
        script.run("open mss 1000 \n count buffer_bytes 0");
        for (fills, empties) in [
            ("write 3000", "< . 1 ack 3001"),
            ("pause \n < P. 1:1001 ack 3001", "resume"),
            ("< P. 2001:3001 ack 3001", "< P. 1001:2001 ack 3001"),
            ("< P. 5001:6001 ack 3001 \n skip \n write 1000", "< R 3001 \n close"),
        ] {
            script.run(&format!("{fills} \n skip"));
            assert!(held(&script) >= 1000, "after {fills}");
            script.run(&format!("{empties} \n skip \n count buffer_bytes 0"));
        }
    }
}

/// The window is taken back for the rest, so that the peer waits and does not time out.
#[test]
fn without_a_pool_a_connection_still_has_16_kib_each_way() {
    for mut script in Script::variants_with(|settings| settings.pool_bytes = 0) {
        script.peer.checks_window = false;
        script.run("open mss 1000 \n pause");
        assert_eq!(script.application.write_some(&mut script.host, 100_000), GUARANTEED);
        let last = script.answers("<< P. 1:60001 ack 1").pop().unwrap();
        assert!(held(&script) <= 2 * GUARANTEED, "{} bytes are held", held(&script));
        script.run("resume \n skip");
        assert_eq!(last.window, 0);
        assert_eq!(script.peer.ack(&last), 1 + script.application.read as i64);
        assert!(script.application.read >= GUARANTEED - 1000);
    }
}

/// Sends as much as the window allows in each of five round trips. Returns the last window.
fn window_after_bulk(script: &mut Script, most: i64) -> i64 {
    let (mut next, mut window) = (1, 60_000);
    for _ in 0..5 {
        let end = next + most.min(window / 1000 * 1000);
        let ack = script.answers(&format!("+100ms << P. {next}:{end} ack 1")).pop().unwrap();
        assert_eq!(script.peer.ack(&ack), end);
        (next, window) = (end, script.peer.window(&ack).into());
    }
    window
}

#[test]
fn the_receive_window_grows_with_what_is_read_in_a_round_trip_up_to_its_limit() {
    let cases = [(5000, 60_000..=66_000), (50_000, 150_000..=400_000), (i64::MAX, 490_000..=500_000)];
    for (each_round, expected) in cases {
        for mut script in Script::variants_with(|settings| settings.window_bytes = 500_000).take(3) {
            script.run("open mss 1000 wscale 7 ts");
            let window = window_after_bulk(&mut script, each_round);
            assert!(expected.contains(&window), "{window} for {each_round} bytes a round trip");
        }
    }
}

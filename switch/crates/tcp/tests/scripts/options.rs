//! The MSS (RFC 9293, 3.7.1), window scaling (RFC 7323, 2), and options that are unknown or malformed.

use super::harness::{Script, script};
use crate::support::packet::{Options, SYN};

fn first_length(script: &mut Script, options: &str) -> usize {
    script.answers(&format!("open {options} \n write 3000"))[0].payload.len()
}

/// MUST-14, and RFC 6691, 2: the MSS does not allow for options.
#[test]
fn a_syn_announces_the_mtu_less_the_fixed_headers() {
    for step in ["dial", "< S 0", "< S 0 mss 500 ts"] {
        for mut script in Script::variants_with(|settings| settings.mtu = 1400) {
            let mss = if script.variant.is_ipv6 { 1340 } else { 1360 };
            assert_eq!(script.answers(step)[0].options.mss, Some(mss));
        }
    }
}

/// MUST-15 and MUST-16.
#[test]
fn segments_fit_the_peers_mss_and_our_mtu() {
    let cases = [
        ("", [536, 1220]),
        ("ts", [524, 1208]),
        ("mss 1000", [1000; 2]),
        ("mss 1000 ts", [988; 2]),
        ("mss 100", [100; 2]),
        ("mss 1", [64; 2]),
        ("mss 65535", [1460, 1440]),
        ("mss 9000 ts", [1448, 1428]),
    ];
    for (options, lengths) in cases {
        for mut script in Script::variants() {
            assert_eq!(first_length(&mut script, options), lengths[usize::from(script.variant.is_ipv6)]);
        }
    }
}

/// RFC 6691, 2.
#[test]
fn sack_blocks_take_their_room_from_the_payload() {
    for (options, mss) in [("mss 1000 sackOK ts", 1000), ("mss 64 sackOK ts", 64), ("mss 0 sackOK", 1220)] {
        for mut script in Script::variants() {
            script.run(&format!("open {options}"));
            (1..5).for_each(|at| script.run(&format!("< P. {at}01:{at}11 ack 1 \n skip")));
            let sent = script.answers("write 3000");
            let room = mss + script.peer.route.ethernet_bytes() + script.peer.route.header_bytes();
            assert!(sent.len() > 2, "{sent:?}");
            assert!(sent.iter().all(|it| !it.payload.is_empty() && it.encode().len() <= room), "{sent:?}");
        }
    }
}

/// RFC 7323, 2.2 and 3.2, and RFC 2018, 2.
#[test]
fn a_syn_ack_has_only_the_options_that_were_offered() {
    for offered in 0..8 {
        let [scale, sack, timestamps] = [1, 2, 4].map(|bit| offered & bit != 0);
        let names = [("wscale 0", scale), ("sackOK", sack), ("ts", timestamps)];
        let fields = names.map(|(name, is_on)| if is_on { name } else { "" }).join(" ");
        for mut script in Script::variants() {
            let answer = script.answers(&format!("< S 0 {fields}")).remove(0).options;
            let answered = (answer.scale.is_some(), answer.sack_permitted, answer.timestamps.is_some());
            assert_eq!(answered, (scale, sack, timestamps));
        }
    }
}

#[test]
fn our_scale_reaches_the_largest_window() {
    for (bytes, scale) in [(4 << 10, 0), (65_535, 0), (1 << 20, 5), (8 << 20, 8)] {
        for mut script in Script::variants_with(|settings| settings.window_bytes = bytes) {
            let syn = script.answers(if script.variant.dials { "dial" } else { "< S 0 wscale 1" }).remove(0);
            assert!(syn.options.scale.is_some_and(|it| it <= scale && it + 1 >= scale), "{syn:?}");
            assert!((bytes.min(60_000)..=bytes).contains(&syn.window.into()), "{syn:?}");
        }
    }
}

/// RFC 7323, 2.2: the window in a SYN is never scaled.
#[test]
fn the_peers_window_is_scaled_after_its_syn() {
    script(
        "       dial
                > S 0
         +100ms < S. 0 ack 1 mss 1000 wscale 3 win 1000
                > . 1 ack 1 win 60000..66000
                write 12000
                > . 1:1001
         +100ms < . 1 ack 1001 win 500
                >> 1001:5001",
    );
}

/// RFC 7323, 2.2.
#[test]
fn without_the_peers_option_neither_window_is_scaled() {
    script(
        "       open mss 1000 win 2000
                write 5000
                > . 1:1001 win 60000..65535
                > . 1001:2001",
    );
}

/// RFC 7323, 2.3.
#[test]
fn a_scale_above_14_counts_as_14() {
    for scale in [14, 15, 255] {
        script(&format!(
            "       open mss 1024 wscale {scale}
                    < . 1 ack 1 win 1
                    write 10240
                    >> 1:10241
             +100ms < . 1 ack 10241
                    write 20000
                    >> 10241:26625"
        ));
    }
}

/// RFC 9293, 3.2 and RFC 7323, 2.2.
#[test]
fn the_options_of_a_syn_mean_nothing_later() {
    script(
        "open mss 1000 win 2000
         < . 1 ack 1 mss 100 wscale 5 sackOK
         write 5000
         > . 1:1001
         > . 1001:2001
         < P. 101:201 ack 1
         > . 2001 ack 1",
    );
}

/// MUST-6 and MUST-64. Nothing after the end of the list counts.
#[test]
fn unknown_options_are_passed_over_at_any_alignment() {
    for options in ["fe04abcd_020403e8", "01_020403e8_00", "1e02_2203ff_020403e8", "020403e8_00_02040064"] {
        for mut script in Script::variants() {
            assert_eq!(first_length(&mut script, &format!("options {options}")), 1000);
        }
    }
}

const MALFORMED: [&str; 12] = [
    "fe00_0101",
    "fe01_0101",
    "010101_fe",
    "01_020403",
    "feff_0101",
    "020303_01",
    "020503e800_010101",
    "0302_0101",
    "040300_01",
    "0806_00000001_0101",
    "0503_00_01",
    "0509_00000000000000_010101",
];

/// MUST-7. The SYN may be dropped or answered, but a malformed option must not count.
#[test]
fn a_malformed_option_in_a_syn_negotiates_nothing() {
    for options in MALFORMED {
        for mut script in Script::variants() {
            for answer in script.answers(&format!("< S 0 options {options}")).iter().filter(|it| it.has(SYN))
            {
                assert_eq!(answer.options, Options { mss: answer.options.mss, ..Options::default() });
            }
            script.run("< S 1 mss 1000 \n > S. 0 ack 2 \n < . 2 ack 1 \n is open");
        }
    }
}

/// MUST-7.
#[test]
fn a_malformed_option_does_not_harm_a_connection() {
    for options in MALFORMED {
        script(&format!(
            "       open sackOK ts
                    < P. 1:101 ack 1 options {options}
                    skip
                    < P. 1:201 ack 1
             +..1ms skip
                    read 200
                    is open"
        ));
    }
}

//! `[[copy]]` rules: what they match, what the copy looks like, and what a full link does to senders.

use crate::harness::*;

on_both_backends!(
    a_copy_needs_every_condition_of_a_rule,
    a_copy_keeps_its_addresses_and_is_counted_separately,
    no_copy_goes_back_or_to_a_link_that_has_the_message,
    a_full_link_skips_copies_only_where_the_rule_says_so,
    a_copy_survives_a_crash,
    copies_wait_for_their_own_link_while_another_carries_its_messages,
    copies_that_wait_can_expire_and_be_purged,
);

fn copy_to_dl(keys: &str) -> String {
    format!("[[copy]]\nlink = 'DL'\n{keys}\n")
}

fn a_copy_needs_every_condition_of_a_rule(site: Site) {
    let rules = copy_to_dl("types = ['mvt', 'LDM']\nfrom = ['AA']")
        + &copy_to_dl("origins = ['OSL*']\naddressees = ['MAN*']")
        + "[[group]]\naddress = 'HDQGPXX'\nmembers = ['MANKKBA']";
    let hub = site.start(&[[AA, BA, CX, DL].map(|partner| partner.plain("")).concat(), rules]);
    let [aa, cx, feed] = [AA, CX, DL].map(|partner| hub.plain(partner));
    let from_oslo = |to, text| message(to, text).replace("JFKKKAA", "OSLKKAA");
    let cases = [
        (&aa, message("QU LHRKKBA", "MVT\r\nBA1/25"), true),
        (&aa, message("QU LHRKKBA", "PDM\r\nCOR\r\nldm BA1/25"), true),
        (&aa, message("QU LHRKKBA", "MVTX"), false),
        (&aa, message("QU LHRKKBA", "PNL\r\nMVT"), false),
        (&cx, message("QU LHRKKBA", "MVT"), false),
        (&cx, from_oslo("QU LHRKKBA", "PNL"), false),
        (&cx, message("QU MANKKBA", "PNL"), false),
        (&cx, from_oslo("QU LHRKKBA MANKKBA", "PNL"), true),
        (&cx, from_oslo("QU HDQGPXX", "PNL"), true),
        (&aa, from_oslo("QU MANKKBA", "MVT"), true),
    ];
    for (number, (sender, message, copied)) in (1..).zip(cases) {
        sender.send_data(&message);
        hub.expect_count("queued", number);
        if copied {
            feed.expect_data(&message);
        }
        feed.expect_nothing();
    }
}

fn a_copy_keeps_its_addresses_and_is_counted_separately(site: Site) {
    let hub = site.start(&[[AA, BA, CX, DL].map(|partner| partner.plain("")).concat(), copy_to_dl("")]);
    let [sender, feed] = [AA, DL].map(|partner| hub.plain(partner));
    let whole = message("QU LHRKKBA HKGKKCX FRAKKLH", "MVT");
    let behind_a_block = format!("\r\n\x01QU HKGKKCX\r\n.\x1F{whole}");
    for message in [whole, behind_a_block] {
        sender.relay(&feed, &message);
    }
    hub.expect_count("copies_delivered", 2);
    assert_eq!(["copies_queued", "queued", "delivered"].map(|name| hub.count(name)), [2, 3, 0]);
}

fn no_copy_goes_back_or_to_a_link_that_has_the_message(site: Site) {
    let hub = site.start(&[AA.plain(""), DL.plain("hairpin = true"), copy_to_dl("")]);
    let [aa, dl] = [AA, DL].map(|partner| hub.plain(partner));
    dl.relay(&aa, &numbered("AA", 1));
    aa.relay(&dl, &numbered("DL", 2));
    dl.expect_nothing();
    assert_eq!(hub.count("copies_queued"), 0);
}

fn a_full_link_skips_copies_only_where_the_rule_says_so(site: Site) {
    let rules = copy_to_dl("skip_when_full = true") + &copy_to_dl("types = ['MVT']");
    let hub = site.start(&[AA.plain(""), BA.plain(""), DL.plain("queue_limit = 2"), rules]);
    let [sender, receiver] = [AA, BA].map(|partner| hub.plain(partner));
    for number in 0..5 {
        sender.relay(&receiver, &numbered("BA", number));
    }
    hub.expect_count("copies_skipped", 3);

    let movement = message("QU LHRKKBA", "MVT");
    sender.send_data(&movement);
    hub.expect_count("pushed_back", 1);
    let feed = hub.plain(DL);
    receiver.expect_data(&movement);
    [numbered("BA", 0), numbered("BA", 1), movement].iter().for_each(|message| feed.expect_data(message));
}

fn a_copy_survives_a_crash(site: Site) {
    let links = [AA.batap(""), BA.plain(""), DL.plain(""), copy_to_dl("")];
    let hub = site.start(&links);
    let sender = hub.batap(AA);
    sender.hand_over(&numbered("BA", 1), 1);
    hub.kill();

    let hub = site.start(&links);
    let feed = hub.plain(DL);
    feed.expect_data(&numbered("BA", 1));
    hub.expect_count("copies_delivered", 1);
}

fn copies_wait_for_their_own_link_while_another_carries_its_messages(mut site: Site) {
    for (durability, alternate) in [("sync", true), ("sync", false), ("memory", true)] {
        site.durability = durability;
        let keys = if alternate { "alternate = 'CX'\nalternate_after = '0s'" } else { "" };
        // With a journal, the link's own messages are separated by far more copies than fit in memory.
        let limit = if durability == "sync" { "memory_limit = '64KiB'" } else { "" };
        let links = [AA.plain(""), BA.plain(""), CX.plain(""), DL.plain(keys)].concat();
        let hub = site.start(&[limit.into(), links, copy_to_dl("")]);
        let (sender, receiver) = (hub.plain(AA), hub.plain(BA));
        let nth = |number| padded(if number % 50 == 0 { "DL" } else { "BA" }, number, 1000);
        (1..=150).for_each(|number| sender.send_data(&nth(number)));
        hub.expect_count("accepted", 150);
        if !alternate {
            hub.matip(&["link", "divert", "DL", "--to", "CX"]);
        }
        let carrier = hub.plain(CX);
        (151..=300).for_each(|number| sender.send_data(&nth(number)));
        (1..=300).for_each(|number| {
            [&receiver, &carrier][usize::from(number % 50 == 0)].expect_data(&nth(number))
        });
        carrier.expect_nothing();
        hub.expect_count("delivered", 300);

        if !alternate {
            hub.matip(&["link", "release", "DL"]);
        }
        let feed = hub.plain(DL);
        (1..=300).filter(|number| number % 50 != 0).for_each(|number| feed.expect_data(&nth(number)));
        hub.expect_count("copies_delivered", 294);
        sender.send_data(&nth(301));
        [feed, receiver].iter().for_each(|peer| peer.expect_data(&nth(301)));
        hub.expect_count("copies_delivered", 295);
        hub.expect_count("delivered", 301);
    }
}

fn copies_that_wait_can_expire_and_be_purged(site: Site) {
    let config = |keys: &str| {
        let feed = DL.plain(&format!("alternate = 'CX'\nalternate_after = '0s'\n{keys}"));
        ["memory_limit = '64KiB'".into(), AA.plain(""), BA.plain(""), CX.plain(""), feed, copy_to_dl("")]
    };
    let hub = site.start(&config(""));
    let (sender, carrier) = (hub.plain(AA), hub.plain(CX));
    let send = || {
        (0..100).for_each(|number| sender.send_data(&padded("BA", number, 1000)));
        sender.relay(&carrier, &numbered("DL", 1));
    };
    send();
    hub.expect_count("delivered", 1);
    hub.matip(&["queue", "purge", "--link", "DL"]);
    hub.expect_count("copies_withdrawn", 100);
    send();
    hub.reload(&config("expire_after = '1ms'"));
    hub.expect_count("copies_withdrawn", 200);
    hub.plain(DL).expect_nothing();
}

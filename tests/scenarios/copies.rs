//! `[[copy]]` rules: what they match, what the copy looks like, and what a full link does to senders.

use crate::harness::*;

on_both_backends!(
    a_copy_needs_every_condition_of_a_rule,
    a_copy_keeps_its_addresses_and_is_counted_apart,
    no_copy_goes_back_or_to_a_link_that_has_the_message,
    a_full_link_skips_copies_only_where_the_rule_says_so,
    a_copy_survives_a_crash,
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

fn a_copy_keeps_its_addresses_and_is_counted_apart(site: Site) {
    let hub = site.start(&[[AA, BA, CX, DL].map(|partner| partner.plain("")).concat(), copy_to_dl("")]);
    let [sender, feed] = [AA, DL].map(|partner| hub.plain(partner));
    let whole = message("QU LHRKKBA HKGKKCX FRAKKLH", "MVT");
    let behind_a_block = format!("\r\n\x01QU HKGKKCX\r\n.\x1F{whole}");
    for message in [whole, behind_a_block] {
        sender.send_data(&message);
        feed.expect_data(&message);
    }
    hub.expect_count("copies_delivered", 2);
    assert_eq!(["copies_queued", "queued", "delivered"].map(|name| hub.count(name)), [2, 3, 0]);
}

fn no_copy_goes_back_or_to_a_link_that_has_the_message(site: Site) {
    let hub = site.start(&[AA.plain(""), DL.plain("hairpin = true"), copy_to_dl("")]);
    let [aa, dl] = [AA, DL].map(|partner| hub.plain(partner));
    dl.send_data(&numbered("AA", 1));
    aa.expect_data(&numbered("AA", 1));
    aa.send_data(&numbered("DL", 2));
    dl.expect_data(&numbered("DL", 2));
    dl.expect_nothing();
    assert_eq!(hub.count("copies_queued"), 0);
}

fn a_full_link_skips_copies_only_where_the_rule_says_so(site: Site) {
    let rules = copy_to_dl("skip_when_full = true") + &copy_to_dl("types = ['MVT']");
    let hub = site.start(&[AA.plain(""), BA.plain(""), DL.plain("queue_limit = 2"), rules]);
    let [sender, receiver] = [AA, BA].map(|partner| hub.plain(partner));
    for number in 0..5 {
        sender.send_data(&numbered("BA", number));
        receiver.expect_data(&numbered("BA", number));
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
    sender.send_data(&first_copy(&numbered("BA", 1), 1));
    sender.expect_acknowledgements([1]);
    hub.kill();

    let hub = site.start(&links);
    let feed = hub.plain(DL);
    feed.expect_data(&numbered("BA", 1));
    hub.expect_count("copies_delivered", 1);
}

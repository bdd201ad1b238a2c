//! Routes from a CSV file.

use crate::harness::*;

on_both_backends!(a_large_table_from_a_spreadsheet_routes);

fn a_large_table_from_a_spreadsheet_routes(site: Site) {
    let rows = (0..120_000).map(|number| format!("{};{number:06}Z;;\r\n", ["ba", "CX"][number % 2]));
    let head = "\u{FEFF}Routes of the hub;;;\r\n;;;\r\nLink;Match;From;Note\r\nCX;lhr*;\"AA; BA\";\"two\r\nlines\"\r\n";
    std::fs::write(site.folder().join("routes.csv"), head.to_owned() + &rows.collect::<String>()).unwrap();
    let hub = site.start(&[
        AA.plain(""),
        BA.plain(""),
        CX.plain(""),
        "[[route_table]]\nfile = 'routes.csv'".into(),
    ]);
    let [sender, ba, cx] = [AA, BA, CX].map(|partner| hub.plain(partner));
    for (address, receiver) in [("000000Z", &ba), ("119999Z", &cx), ("LHRKKZZ", &cx), ("MANKKBA", &ba)] {
        sender.relay(receiver, &message(address, "MVT"));
    }
    sender.send_data(&message("120000Z", "MVT"));
    hub.expect_count("intercepted", 1);
}

//! The SACK blocks that a receiver sends (RFC 2018, 4), and its reports of duplicates (RFC 2883, 4).

use super::harness::script;

/// RFC 2018, 7, case 3.
#[test]
fn the_latest_block_comes_first_and_earlier_ones_are_repeated() {
    script(
        "open sackOK
         < P. 501:1001 ack 1
         > . 1 ack 1 sack 501:1001
         < P. 1501:2001 ack 1
         > . 1 ack 1 sack 1501:2001 sack 501:1001
         < P. 2501:3001 ack 1
         > . 1 ack 1 sack 2501:3001 sack 1501:2001 sack 501:1001
         < P. 1001:1501 ack 1
         > . 1 ack 1 sack 501:2001 sack 2501:3001
         < P. 1:501 ack 1
         > . 1 ack 2001 sack 2501:3001
         < P. 2001:2501 ack 1
         > . 1 ack 3001",
    );
}

/// RFC 2018, 3.
#[test]
fn three_blocks_fit_beside_a_timestamp() {
    script(
        "open sackOK ts
         < P. 701:801 ack 1
         skip
         < P. 101:201 ack 1
         skip
         < P. 501:601 ack 1
         skip
         < P. 301:401 ack 1
         > . 1 ack 1 sack 301:401 sack 501:601 sack 101:201",
    );
}

/// RFC 2883, 4.1.1.
#[test]
fn a_duplicate_is_reported_once() {
    script(
        "       open sackOK
                < P. 1:1001 ack 1
         +..1ms > . 1 ack 1001
                < P. 1:501 ack 1
                > . 1 ack 1001 sack 1:501
                < P. 1001:1101 ack 1
         +..1ms > . 1 ack 1101",
    );
}

/// RFC 2883, 4.1.2 and 4.1.3.
#[test]
fn a_duplicate_comes_before_the_other_blocks() {
    script(
        "       open sackOK
                < P. 1:501 ack 1
         +..1ms > . 1 ack 501
                < P. 1001:2001 ack 1
                > . 1 ack 501 sack 1001:2001
                < P. 1:501 ack 1
                > . 1 ack 501 sack 1:501 sack 1001:2001
                < P. 1501:2001 ack 1
                > . 1 ack 501 sack 1501:2001 sack 1001:2001",
    );
}

/// RFC 2883, 4.2.
#[test]
fn only_the_repeated_part_of_a_segment_is_reported() {
    script(
        "       open sackOK
                < P. 1:501 ack 1
         +..1ms > . 1 ack 501
                < P. 251:1001 ack 1
         +..1ms > . 1 ack 1001 sack 251:501",
    );
}

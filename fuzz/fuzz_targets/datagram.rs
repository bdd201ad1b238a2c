#![no_main]

matip_fuzz::target!(datagram);

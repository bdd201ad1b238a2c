//! The XDP program: hands the switch's segments and datagrams to its AF_XDP sockets, drops those that it
//! must not see, and leaves every other frame to the kernel.
//!
//! Every function is inlined, which keeps the object free of symbol names that depend on the build folder.

#![no_std]
#![no_main]

mod frame;
#[path = "../../switch/src/net/xdp/keys.rs"]
mod keys;
mod rate;

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, xdp_action};
use aya_ebpf::macros::{map, xdp};
use aya_ebpf::maps::lpm_trie::Key;
use aya_ebpf::maps::{HashMap, LpmTrie, PerCpuArray, XskMap};
use aya_ebpf::programs::XdpContext;

use frame::Segment;
use keys::{Address, DIAL_PORTS, Dialled, Endpoint, OVER_UDP, Verdict};

/// The loader sizes these maps, from the switch's limits.
const SET_BY_LOADER: u32 = 1;

#[map]
static LISTENERS: HashMap<Endpoint, u8> = HashMap::with_max_entries(SET_BY_LOADER, BPF_F_NO_PREALLOC);
#[map]
static DIALLED: HashMap<Dialled, u8> = HashMap::with_max_entries(SET_BY_LOADER, BPF_F_NO_PREALLOC);
#[map]
static ALLOWED: LpmTrie<Address, u8> = LpmTrie::with_max_entries(SET_BY_LOADER, 0);
#[map]
static SOCKETS: XskMap = XskMap::with_max_entries(SET_BY_LOADER, 0);
#[map]
static VERDICTS: PerCpuArray<u64> = PerCpuArray::with_max_entries(Verdict::COUNT, 0);

#[xdp]
fn matip(context: XdpContext) -> u32 {
    let verdict = judge(&context);
    if let Some(counter) = VERDICTS.get_ptr_mut(verdict as u32) {
        // SAFETY: the counter belongs to this CPU, and XDP programs do not interrupt each other.
        unsafe { *counter += 1 };
    }
    match verdict {
        Verdict::Passed => xdp_action::XDP_PASS,
        Verdict::Redirected => xdp_action::XDP_REDIRECT,
        // Without a socket the segment is dropped, because the kernel would answer it with a reset.
        Verdict::Denied | Verdict::Limited | Verdict::Malformed | Verdict::NoSocket => xdp_action::XDP_DROP,
    }
}

#[inline(always)]
fn judge(context: &XdpContext) -> Verdict {
    let Some(segment) = Segment::parse(context) else { return Verdict::Passed };
    if !answers_a_dial(&segment) {
        if !is_listener(&segment.destination, segment.transport) {
            return Verdict::Passed;
        }
        if ALLOWED.get(Key::new(Address::BITS, segment.source.address)).is_none() {
            return rate::sample(segment.source, Verdict::Denied);
        }
        if segment.is_syn && !rate::may_connect(&segment.source.address) {
            return rate::sample(segment.source, Verdict::Limited);
        }
    }
    if !segment.whole {
        // The kernel puts the fragments of a datagram together, for a socket of ours on the same address.
        return if segment.transport == OVER_UDP { Verdict::Passed } else { Verdict::Malformed };
    }
    match SOCKETS.redirect(context.rx_queue_index(), 0) {
        Ok(_) => Verdict::Redirected,
        Err(_) => Verdict::NoSocket,
    }
}

#[inline(always)]
fn answers_a_dial(segment: &Segment) -> bool {
    let dialled = || Dialled { remote: segment.source, local: segment.destination.address };
    DIAL_PORTS.contains(&u16::from_be(segment.destination.port))
        && serves(DIALLED.get_ptr(dialled()), segment.transport)
}

#[inline(always)]
fn is_listener(endpoint: &Endpoint, transport: u8) -> bool {
    let any = Address { words: [0; 8], ..endpoint.address };
    serves(LISTENERS.get_ptr(endpoint), transport)
        || serves(LISTENERS.get_ptr(Endpoint { address: any, ..*endpoint }), transport)
}

#[inline(always)]
fn serves(transports: Option<*const u8>, transport: u8) -> bool {
    // SAFETY: the kernel keeps a map's value alive until the program's run ends.
    transports.is_some_and(|transports| unsafe { *transports } & transport != 0)
}

/// Nothing above can panic. If that changes, the verifier refuses this loop and the tests fail.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

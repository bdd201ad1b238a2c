//! The XDP program: hands the switch's segments and datagrams to its AF_XDP sockets, drops those that it
//! must not see, and leaves every other frame to the kernel.
//!
//! Every function is inlined, which keeps the object free of symbol names that depend on the build folder.

#![no_std]
#![no_main]

mod frame;
#[path = "../../switch/crates/net/src/xdp/keys.rs"]
mod keys;
mod rate;

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, xdp_action};
use aya_ebpf::helpers::generated::bpf_xdp_get_buff_len;
use aya_ebpf::macros::{map, xdp};
use aya_ebpf::maps::lpm_trie::Key;
use aya_ebpf::maps::{Array, HashMap, LpmTrie, PerCpuArray, XskMap};
use aya_ebpf::programs::XdpContext;

use frame::Segment;
use keys::{
    AddressKey, DEVICES, DIAL_PORTS, Dialled, EndpointKey, OVER_UDP, ProgramSettings, Service, Verdict,
    socket_key,
};

/// The loader sizes these maps, from the switch's limits.
const SET_BY_LOADER: u32 = 1;

#[map]
static LISTENERS: HashMap<EndpointKey, Service> = HashMap::with_max_entries(SET_BY_LOADER, BPF_F_NO_PREALLOC);
#[map]
static DIALLED: HashMap<Dialled, Service> = HashMap::with_max_entries(SET_BY_LOADER, BPF_F_NO_PREALLOC);
#[map]
static ALLOWED: LpmTrie<AddressKey, u8> = LpmTrie::with_max_entries(SET_BY_LOADER, 0);
#[map]
static SOCKETS: XskMap = XskMap::with_max_entries(SET_BY_LOADER, 0);
#[map]
static SETTINGS: Array<ProgramSettings> = Array::with_max_entries(1, 0);
#[map]
static VERDICTS: PerCpuArray<u64> = PerCpuArray::with_max_entries(Verdict::COUNT, 0);

#[xdp]
fn matip(context: XdpContext) -> u32 {
    count_and_act(classify(&context, 0))
}

/// The entry point for frames that span several buffers, of which it sees only the first. Older kernels cannot load it.
#[xdp(frags)]
fn matip_frags(context: XdpContext) -> u32 {
    // SAFETY: the context is the one that the kernel gave.
    let length = unsafe { bpf_xdp_get_buff_len(context.ctx) } as usize;
    count_and_act(classify(&context, length - (context.data_end() - context.data())))
}

#[inline(always)]
fn count_and_act(verdict: Verdict) -> u32 {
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

/// `unseen` bytes of the frame lie in further buffers.
#[inline(always)]
fn classify(context: &XdpContext, unseen: usize) -> Verdict {
    let Some(segment) = Segment::parse(context, unseen) else { return Verdict::Passed };
    if !answers_a_dial(&segment) {
        if !is_for_a_listener(&segment) {
            return Verdict::Passed;
        }
        if ALLOWED.get(Key::new(AddressKey::BITS, segment.source.address)).is_none() {
            return rate::sample(segment.source, Verdict::Denied);
        }
        if segment.is_syn && !rate::may_connect(&segment.source.address) {
            return rate::sample(segment.source, Verdict::Limited);
        }
    }
    let Some(settings) = SETTINGS.get(0) else { return Verdict::NoSocket };
    let is_too_long = (1..segment.length).contains(&(settings.longest_datagram as usize));
    if segment.transport == OVER_UDP && (!segment.whole || is_too_long) {
        // The switch has a kernel socket on the same address, for which the kernel reassembles fragments and takes any
        // length.
        return Verdict::Passed;
    } else if !segment.whole {
        return Verdict::Malformed;
    }
    let device = (1..DEVICES).find(|&index| settings.devices[index] == context.ingress_ifindex() as u32);
    match SOCKETS.redirect(socket_key(device.unwrap_or(0), context.rx_queue_index()), 0) {
        Ok(_) => Verdict::Redirected,
        Err(_) => Verdict::NoSocket,
    }
}

#[inline(always)]
fn answers_a_dial(segment: &Segment) -> bool {
    let dialled = || Dialled { remote: segment.source, local: segment.destination.address };
    DIAL_PORTS.contains(&u16::from_be(segment.destination.port))
        && serves(DIALLED.get_ptr(dialled()), segment)
}

#[inline(always)]
fn is_for_a_listener(segment: &Segment) -> bool {
    let endpoint = segment.destination;
    let any = AddressKey { words: [0; 8], ..endpoint.address };
    serves(LISTENERS.get_ptr(endpoint), segment)
        || serves(LISTENERS.get_ptr(EndpointKey { address: any, ..endpoint }), segment)
}

#[inline(always)]
fn serves(service: Option<*const Service>, segment: &Segment) -> bool {
    // SAFETY: the kernel keeps a map's value alive until the program's run ends.
    let Some(Service { transports, vlans: [outer, inner] }) = service.map(|service| unsafe { *service })
    else {
        return false;
    };
    let is_on_its_vlan = outer | inner == 0 || (outer, inner) == (segment.vlans[0], segment.vlans[1]);
    transports & segment.transport != 0 && is_on_its_vlan
}

/// Nothing above can panic. If that changes, the verifier refuses this loop and the tests fail.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

//! A connection's TCP buffers.
//!
//! The heap is on huge pages, which spare every message several misses in the TLB. That suits the receive buffer,
//! since smoltcp walks through all of it. The send buffer starts over whenever it is empty, so it has small pages
//! of its own, which stay untouched unless they are needed.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::{io, ptr, slice};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};
use smoltcp::iface::{SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, SocketBuffer};

/// A socket in a set of its own. It must not be moved out.
pub struct Buffered {
    pub set: SocketSet<'static>,
    pub handle: SocketHandle,
    /// It comes after the socket, and so outlives it.
    pages: Pages,
}

impl Buffered {
    /// The send buffer is twice the `window_bytes`.
    pub fn new(window_bytes: usize) -> io::Result<Buffered> {
        let pages = Pages::map(2 * window_bytes)?;
        // SAFETY: the pages are zeroed and nothing else refers to them. The socket stays in the set, which is
        // dropped before them.
        let send = unsafe { slice::from_raw_parts_mut(pages.start.cast::<u8>(), pages.length) };
        // Not zeros, so that its pages are faulted in now and not under traffic.
        let receive = vec![u8::MAX; window_bytes];
        let mut set = SocketSet::new(Vec::with_capacity(1));
        let handle = set.add(Socket::new(SocketBuffer::new(receive), SocketBuffer::new(send)));
        Ok(Buffered { set, handle, pages })
    }

    /// Where a write goes while the send buffer is empty.
    pub fn first_to_send(&self) -> *const u8 {
        self.pages.start.cast()
    }
}

struct Pages {
    start: *mut c_void,
    length: usize,
}

// SAFETY: a mapping is not tied to a thread.
unsafe impl Send for Pages {}

impl Pages {
    fn map(length: usize) -> io::Result<Pages> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), length, access, MapFlags::PRIVATE) }?;
        // SAFETY: this advice changes no content. Only a kernel without huge pages refuses it.
        let _ = unsafe { madvise(start, length, Advice::LinuxNoHugepage) };
        Ok(Pages { start, length })
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and its socket is gone.
        let _ = unsafe { munmap(self.start, self.length) };
    }
}

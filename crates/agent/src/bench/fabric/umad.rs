//! Sends one management packet and waits for its answer, through libibumad.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_long, c_void};
use std::io;
use std::time::{Duration, Instant};

use fabprov_model::ports::Port;
use libloading::Library;
use parking_lot::Mutex;

pub const PACKET_BYTES: usize = 256;
pub type Packet = [u8; PACKET_BYTES];

/// `struct ib_user_mad` comes before the packet. It has 56 or 64 bytes, as `umad_size` says.
const MOST_HEADER_BYTES: usize = 64;
const TIMEOUT_MS: c_int = 200;
const RETRIES: c_int = 2;
/// By then the kernel has reported its own timeout.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const WELL_KNOWN_QKEY: c_int = 0x8001_0000u32 as c_int;

struct Functions {
    close_port: unsafe extern "C" fn(c_int) -> c_int,
    register: unsafe extern "C" fn(c_int, c_int, c_int, u8, *mut c_long) -> c_int,
    set_addr: unsafe extern "C" fn(*mut c_void, c_int, c_int, c_int, c_int) -> c_int,
    send: unsafe extern "C" fn(c_int, c_int, *mut c_void, c_int, c_int, c_int) -> c_int,
    recv: unsafe extern "C" fn(c_int, *mut c_void, *mut c_int, c_int) -> c_int,
    status: unsafe extern "C" fn(*mut c_void) -> c_int,
    size: unsafe extern "C" fn() -> usize,
    open_port: unsafe extern "C" fn(*const c_char, c_int) -> c_int,
    _library: Library,
}

impl Functions {
    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: loading it runs no code of note, and each type is as infiniband/umad.h declares it.
        unsafe {
            let library = Library::new("libibumad.so.3")?;
            Ok(Self {
                close_port: *library.get("umad_close_port")?,
                register: *library.get("umad_register")?,
                set_addr: *library.get("umad_set_addr")?,
                send: *library.get("umad_send")?,
                recv: *library.get("umad_recv")?,
                status: *library.get("umad_status")?,
                size: *library.get("umad_size")?,
                open_port: *library.get("umad_open_port")?,
                _library: library,
            })
        }
    }
}

pub struct Umad {
    functions: Functions,
    port: c_int,
    sent: u32,
}

/// The right to send packets of one management class.
#[derive(Clone, Copy)]
pub struct Agent(c_int);

#[derive(Clone, Copy)]
pub struct Destination {
    pub lid: u16,
    pub queue_pair: u8,
}

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(result) }
}

impl Umad {
    pub fn open(port: &Port) -> Result<Self, String> {
        // The library keeps what it learns of the kernel in plain globals.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        let functions = Functions::load().map_err(|_| "libibumad3 is not installed")?;
        let device = CString::new(port.device.as_str()).map_err(|why| why.to_string())?;
        // SAFETY: the name is terminated.
        let opened = unsafe { (functions.open_port)(device.as_ptr(), port.port.into()) };
        let port = checked(opened).map_err(
            |_| "its management device cannot be opened, which needs root and the ib_umad module",
        )?;
        Ok(Self { functions, port, sent: 0 })
    }

    pub fn register(&self, class: u8) -> io::Result<Agent> {
        let only_answers = std::ptr::null_mut();
        // SAFETY: the port is open, and the mask of methods may be null.
        checked(unsafe { (self.functions.register)(self.port, class.into(), 1, 0, only_answers) })
            .map(Agent)
    }

    /// `None` if no answer came.
    pub fn exchange(
        &mut self,
        agent: Agent,
        to: Destination,
        mut packet: Packet,
    ) -> Option<Packet> {
        // The kernel owns the upper half of the transaction id.
        self.sent = self.sent.wrapping_add(1);
        packet[12..16].copy_from_slice(&self.sent.to_be_bytes());
        let Functions { set_addr, send, recv, status, size, .. } = self.functions;
        #[repr(align(8))]
        struct Buffer([u8; MOST_HEADER_BYTES + PACKET_BYTES]);
        let mut buffer = Buffer([0; MOST_HEADER_BYTES + PACKET_BYTES]);
        // SAFETY: it takes no argument.
        let header = Some(unsafe { size() }).filter(|bytes| *bytes <= MOST_HEADER_BYTES)?;
        buffer.0[header..][..PACKET_BYTES].copy_from_slice(&packet);
        let qkey = if to.queue_pair == 0 { 0 } else { WELL_KNOWN_QKEY };
        // SAFETY: the buffer is aligned, and holds a header and one packet.
        let sent = unsafe {
            let umad = buffer.0.as_mut_ptr().cast();
            set_addr(umad, to.lid.into(), to.queue_pair.into(), 0, qkey);
            send(self.port, agent.0, umad, PACKET_BYTES as c_int, TIMEOUT_MS, RETRIES)
        };
        checked(sent).ok()?;
        let deadline = Instant::now() + LONGEST_WAIT;
        loop {
            let left = deadline.checked_duration_since(Instant::now())?.as_millis().max(1) as c_int;
            let (umad, mut length) = (buffer.0.as_mut_ptr().cast(), PACKET_BYTES as c_int);
            // SAFETY: as above, and `length` is the room after the header.
            let (received, status) =
                unsafe { (recv(self.port, umad, &mut length, left), status(umad)) };
            checked(received).ok()?;
            let answer: Packet = *buffer.0[header..].first_chunk()?;
            // Another id is a late answer to an earlier packet.
            if answer[12..16] == packet[12..16] {
                return (status == 0).then_some(answer);
            }
        }
    }
}

impl Drop for Umad {
    fn drop(&mut self) {
        // SAFETY: the port is open, and is not used again.
        unsafe { (self.functions.close_port)(self.port) };
    }
}

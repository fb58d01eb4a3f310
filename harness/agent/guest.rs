//! Keepers that a launcher starts. `fabrun rank` calls its host's agent on a Unix socket, is handed a
//! program and the pipes for its output, and then keeps it like any other keeper.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, getsockopt, recvmsg, sendmsg, sockopt};
use nix::unistd::{Pid, geteuid};

use super::command::Environment;
use super::keeper;
use super::process::Process;
use super::protocol::{Frames, Id, ProcessEvent, Program, write_frame};
use crate::model::exit::Exit;

/// The name at which a rank of one launch is expected.
pub fn name(token: &str, rank: &str) -> String {
    format!("fabrun-rank-{token}-{rank}")
}

/// Any user can reach an abstract socket, so each side checks who the other is.
fn trusted_peer(stream: &UnixStream) -> io::Result<Pid> {
    let peer = getsockopt(stream, sockopt::PeerCredentials)?;
    if peer.uid() == geteuid().as_raw() {
        Ok(Pid::from_raw(peer.pid()))
    } else {
        Err(io::Error::other("the peer is another user"))
    }
}

/// The agent's side, until the keeper is admitted.
pub struct Expected {
    listener: UnixListener,
    program: Program,
    guest: Option<(Pid, UnixStream)>,
}

impl Expected {
    pub fn new(name: &str, program: Program) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true).map(|()| Self { listener, program, guest: None })
    }

    /// Becomes readable when someone calls.
    pub fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        self.guest.is_none().then(|| self.listener.as_fd())
    }

    /// Says whether the caller is the keeper.
    pub fn answer(&mut self) -> bool {
        self.guest = self.listener.accept().and_then(|(stream, _)| Ok((trusted_peer(&stream)?, stream))).ok();
        self.guest.is_some()
    }

    pub fn admit(self, id: Id, environment: &Environment) -> io::Result<Process> {
        let (pid, mut stream) = self.guest.ok_or_else(|| io::Error::other("its keeper has not come"))?;
        let mut process = Process::new(id, stream.try_clone()?, &self.program, |output| {
            let pipes = output.each_ref().map(AsRawFd::as_raw_fd);
            let rights = [ControlMessage::ScmRights(&pipes)];
            sendmsg::<()>(stream.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::MSG_NOSIGNAL, None)?;
            write_frame(&mut stream, &(environment, &self.program)).map(|()| pid)
        })?;
        process.is_guest = true;
        Ok(process)
    }
}

/// The keeper's side. It returns the program's exit, for the launcher to act on.
pub fn attend(name: &str) -> io::Result<Exit> {
    let mut stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?).map_err(|error| {
        io::Error::other(format!(
            "no agent expects {name} on this host ({error}); the launcher placed the rank elsewhere"
        ))
    })?;
    trusted_peer(&stream)?;
    let output = receive_pipes(&stream)?;
    // Exactly one frame is read, since what follows is for the keeper.
    let (mut length, mut body, mut frames) = ([0; 4], Vec::new(), Frames::default());
    stream.read_exact(&mut length)?;
    (&stream).take(u32::from_le_bytes(length).into()).read_to_end(&mut body)?;
    frames.push(&[&length[..], &body].concat());
    let (environment, program): (Environment, Program) = frames.pop()?.ok_or(io::ErrorKind::UnexpectedEof)?;
    match environment.under_inherited().command(&program) {
        Ok(command) => {
            keeper::keep(command, stream, output).ok_or_else(|| io::Error::other("the rank was not kept to its end"))
        }
        Err(why) => write_frame(&mut stream, &ProcessEvent::Broken(why.clone())).and(Err(io::Error::other(why))),
    }
}

fn receive_pipes(stream: &UnixStream) -> io::Result<[OwnedFd; 2]> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!([RawFd; 2]));
    let mut buffers = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(stream.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let Some(ControlMessageOwned::ScmRights(fds)) = message.cmsgs()?.next() else {
        return Err(io::Error::other("the start was called off"));
    };
    // SAFETY: the kernel has just made these descriptors, and nothing else knows them.
    let pipes: Vec<OwnedFd> = fds.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }).collect();
    pipes.try_into().map_err(|_| io::Error::other("the agent sent the wrong number of pipes"))
}

//! SSH, through libssh2 or the system's `ssh`. Either way the result is a stream to a remote `sh`.

pub mod config;
pub mod known_hosts;
mod pump;

use std::net::{TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use ssh2::{MethodType, Session};

use super::stream::ByteStream;
use super::transport::Fault;
use config::HostConfig;
use known_hosts::KnownHost;

const REMOTE_COMMAND: &str = "exec sh";
/// sshd drops a connection at its sixth failed key.
const KEYS_PER_CONNECTION: usize = 5;

pub struct Ssh {
    pub config: HostConfig,
    pub known: KnownHost,
    pub accept_new: bool,
    pub timeout: Duration,
}

enum Identity {
    Agent(ssh2::PublicKey),
    File(PathBuf),
}

fn transient(error: impl std::fmt::Display) -> Fault {
    Fault::Transient(error.to_string())
}

impl Ssh {
    /// The command line for the system's `ssh`, which ends in `destination`.
    pub fn openssh_command(&self, destination: Vec<String>) -> Vec<String> {
        // Never `no`, with which ssh would go on after a changed key.
        let checking = format!("StrictHostKeyChecking={}", if self.accept_new { "accept-new" } else { "yes" });
        let timeout = format!("ConnectTimeout={}", self.timeout.as_secs().max(1));
        let options =
            [&checking, &timeout, "BatchMode=yes", "ControlMaster=no", "RemoteCommand=none", "ClearAllForwardings=yes"];
        let start = ["ssh", "-T"].into_iter().chain(options.into_iter().flat_map(|option| ["-o", option]));
        start.map(str::to_owned).chain(destination).chain([REMOTE_COMMAND.to_owned()]).collect()
    }

    pub fn libssh2_stream(&self) -> Result<ByteStream, Fault> {
        let user = self.config.get("user").unwrap_or_default();
        let identities = self.identities();
        for batch in identities.chunks(KEYS_PER_CONNECTION) {
            let (session, socket) = self.handshake()?;
            let agent = self.agent(&session);
            let mut last_error = None;
            for identity in batch {
                last_error = match (identity, &agent) {
                    _ if session.authenticated() => break,
                    (Identity::File(path), _) => session.userauth_pubkey_file(user, None, path, None).err(),
                    (Identity::Agent(key), Some(agent)) => agent.userauth(user, key).err(),
                    (Identity::Agent(_), None) => continue,
                };
            }
            if session.authenticated() {
                let mut channel = session.channel_session().map_err(transient)?;
                channel.exec(REMOTE_COMMAND).map_err(transient)?;
                return pump::start(session, channel, socket).map_err(transient);
            }
            if let Some(error) =
                last_error.map(std::io::Error::from).filter(|error| error.kind() == std::io::ErrorKind::TimedOut)
            {
                return Err(transient(error));
            }
        }
        Err(Fault::BeyondLibssh2(format!(
            "none of {} keys is accepted for the user {user}; check that `ssh` logs in without a password",
            identities.len()
        )))
    }

    fn handshake(&self) -> Result<(Session, TcpStream), Fault> {
        let (host, port) = (self.config.get("hostname").unwrap_or_default(), self.config.port());
        let mut socket = Err(std::io::ErrorKind::NotFound.into());
        for address in (host, port).to_socket_addrs().map_err(transient)? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&address, self.timeout));
        }
        let socket = socket.and_then(|socket| socket.set_nodelay(true).map(|()| socket));
        let socket = socket.map_err(|error| transient(format!("{host} port {port}: {error}")))?;
        let mut session = Session::new().map_err(transient)?;
        session.set_timeout(u32::try_from(self.timeout.as_millis()).unwrap_or(u32::MAX));
        session.set_tcp_stream(socket.try_clone().map_err(transient)?);
        session.method_pref(MethodType::HostKey, &self.known.algorithms()).map_err(transient)?;
        session.handshake().map_err(|error| match error.code() {
            // LIBSSH2_ERROR_KEX_FAILURE: the two sides share no algorithm.
            ssh2::ErrorCode::Session(-5) => Fault::BeyondLibssh2(error.to_string()),
            _ => transient(format!("the SSH handshake failed: {}", error.message())),
        })?;
        let (key, _) = session.host_key().ok_or_else(|| transient("the host showed no key"))?;
        self.known.verify(key, self.accept_new).map_err(Fault::Lasting)?;
        Ok((session, socket))
    }

    fn agent(&self, session: &Session) -> Option<ssh2::Agent> {
        let mut agent = session.agent().ok()?;
        if let Some(path) = self.config.paths("identityagent").first().filter(|path| path.is_absolute()) {
            agent.set_identity_path(path).ok()?;
        }
        agent.connect().and_then(|()| agent.list_identities()).ok().map(|()| agent)
    }

    fn identities(&self) -> Vec<Identity> {
        let in_agent =
            Session::new().ok().and_then(|session| self.agent(&session)?.identities().ok()).unwrap_or_default();
        let files = self.config.identity_files().into_iter().filter(|path| path.is_file()).map(Identity::File);
        let in_agent = in_agent.into_iter().map(Identity::Agent);
        // With IdentitiesOnly the agent's keys are left to OpenSSH, which knows which of them are meant.
        if self.config.get("identitiesonly").is_some() { files.collect() } else { in_agent.chain(files).collect() }
    }
}

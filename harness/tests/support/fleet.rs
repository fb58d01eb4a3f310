//! Stand-ins for many hosts: agents on this machine, each with a lease file and an address of its own.

use super::Sandbox;

/// A host is down while a file `down-NAME` exists, and never answers with `silent-NAME`.
const TRANSPORT: &str = r#"
export NAME=$1 FABRUN_LEASE_DIR=$BOX/leases/$1 XDG_CACHE_HOME=$BOX
shift
[ -e "down-$NAME" ] && { touch "refused-$NAME"; echo "No route to host" >&2; exit 255; }
[ -e "silent-$NAME" ] && exec sleep 600
exec "$@"
"#;

impl Sandbox {
    /// Writes `hosts.yaml` with the hosts `h1` to `hN`. A process learns its host from `$NAME`.
    pub fn with_hosts(self, count: usize) -> Self {
        self.program("enter", TRANSPORT);
        let mut hosts = "defaults: {command: 'enter {{host}}'}\nhosts:\n".to_owned();
        for number in 1..=count {
            hosts += &format!("- {{name: h{number}, address: 127.0.{}.{}}}\n", number / 200, number % 200 + 1);
        }
        self.write("hosts.yaml", hosts);
        self
    }
}

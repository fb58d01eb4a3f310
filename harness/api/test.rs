//! Tests described in Rust.

use serde_json::{Map, Value, json};

/// A test for [`Cluster::run`](crate::Cluster::run): the same keys as in a suite, less the matrix.
///
/// Commands are split like shell words and may hold placeholders. Pass outside text through
/// [`var`](Self::var), so that it stays one argument.
#[derive(Debug, Clone)]
#[must_use]
pub struct Test(pub(super) Map<String, Value>);

impl Test {
    /// One process.
    pub fn unit(command: &str) -> Self {
        Self(Map::new()).key("kind", "unit").key("command", command)
    }

    /// A server, and a client that starts when the server is ready.
    pub fn client_server(server: &str, client: &str) -> Self {
        Self(Map::new()).key("kind", "client_server").key("server", server).key("client", client)
    }

    /// So many copies of a command across the hosts.
    pub fn ranks(command: &str, count: usize) -> Self {
        Self(Map::new()).key("kind", "ranks").key("command", command).key("ranks", count)
    }

    /// Sets any key of a suite's test, such as `timeout`, `convention` or `expect_output`.
    pub fn key(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.insert(name.to_owned(), value.into());
        self
    }

    /// Gives `{{name}}` a value. A parameter that is named in `fixtures/` adds its arguments too.
    pub fn var(self, name: &str, value: impl Into<Value>) -> Self {
        self.entry("with", name, value.into())
    }

    /// Sets a variable for every process.
    pub fn env(self, name: &str, value: &str) -> Self {
        self.entry("env", name, value.into())
    }

    fn entry(mut self, key: &str, name: &str, value: Value) -> Self {
        if let Some(entries) = self.0.entry(key).or_insert(json!({})).as_object_mut() {
            entries.insert(name.to_owned(), value);
        }
        self
    }
}

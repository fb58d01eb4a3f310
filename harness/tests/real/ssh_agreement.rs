//! The built-in client beside the system's `ssh`: given the same files, they must accept and refuse alike.

use std::process::Stdio;

use crate::support::network::Network;
use crate::support::sshd::{Sshd, make_key};
use crate::support::{Sandbox, eventually, succeed};

crate::trials! {
    ["sshd", "ssh"] => on_known_hosts_files, on_configurations, a_new_key_is_recorded_as_ssh_would, a_quiet_ssh_still_says_why;
    ["sshd", "ssh", "tcsh"] => the_path_is_that_of_a_login;
    ["root", "namespaces", "sshd", "ssh"] => an_alias_leads_to_its_host_name;
}

/// Checks that `ssh` and fabrun, by itself and told to use its own client, all do as expected.
fn check(sandbox: &Sandbox, row: &str, is_accepted: bool) {
    let ssh = sandbox.tool("ssh").args(["-F", "ssh_config", "-o", "BatchMode=yes", "a", "true"]).output().unwrap();
    assert_eq!(ssh.status.success(), is_accepted, "ssh with {row}: {}", String::from_utf8_lossy(&ssh.stderr));
    for transport in ["", "--transport ssh2"] {
        let ran = sandbox.run(&format!("--ssh-config ssh_config --server a {transport}"));
        assert_eq!(ran.code == 0, is_accepted, "fabrun {transport} with {row}: {}", ran.stdout);
    }
}

fn on_known_hosts_files() {
    let sandbox = Sandbox::with_test("command: 'true'");
    let sshd = Sshd::start(&sandbox, "");
    let rows = [
        ("NAME KEY", true),
        ("#old,NAME KEY", false),
        ("  # NAME KEY", false),
        ("  NAME\tKEY a comment\r", true),
        ("other,NAME KEY", true),
        ("127.0.0.1 KEY", true),
        ("[127.0.0.1]:1 KEY", false),
        ("[127.?.*]:PORT KEY", true),
        ("[1?7.0.0.?]:* KEY", true),
        ("[127.??.*]:PORT KEY", false),
        ("*,![127.0.0.?]:*,!127.* KEY", false),
        ("NAME WRONG", false),
        ("NAME WRONG\nNAME KEY", true),
        ("NAME WRONG\n127.0.0.1 KEY", false),
        ("NAME ECDSA", true),
        ("NAME ssh-rsa BLOB", false),
        ("NAME ssh-ed25519 rubbish\n127.0.0.1 KEY", true),
        ("NAME KEY\n@revoked * KEY", false),
        ("@revoked * WRONG\n127.0.0.1 KEY", true),
        ("@cert-authority NAME KEY", false),
        ("@unknown NAME KEY", false),
    ];
    let key = |file: &str| sandbox.read(file).split(' ').take(2).collect::<Vec<_>>().join(" ");
    let words = [
        ("NAME", "[127.0.0.1]:PORT".to_owned()),
        ("PORT", sshd.port.to_string()),
        ("KEY", key("host_key.pub")),
        ("WRONG", key("id.pub")),
        ("ECDSA", key("host_key_ecdsa.pub")),
        ("BLOB", key("host_key.pub").replace("ssh-ed25519 ", "")),
    ];
    sandbox.write("ssh_config", format!("UpdateHostKeys no\n{}", sandbox.read("ssh_config")));
    let word = regex::Regex::new("NAME|PORT|KEY|WRONG|ECDSA|BLOB").unwrap();
    for (row, is_accepted) in rows {
        let value = |found: &regex::Captures| words.iter().find(|(name, _)| *name == &found[0]).unwrap().1.clone();
        let text = word.replace_all(&row.replace("NAME", &words[0].1), value).into_owned();
        sandbox.write("known_hosts", text + "\n");
        check(&sandbox, row, is_accepted);
    }
}

fn on_configurations() {
    let mut sandbox = Sandbox::with_test("command: 'true'");
    let _sshd =
        Sshd::start(&sandbox, "Ciphers aes256-ctr,aes128-cbc\nMACs hmac-sha2-256\nKexAlgorithms curve25519-sha256");
    let root = sandbox.root().display().to_string();
    let usual = sandbox.read("ssh_config").replace(&format!("IdentityFile {root}/id\n"), "");
    sandbox.write("my files/known hosts", sandbox.read("known_hosts"));
    sandbox.write("revoked", sandbox.read("host_key.pub") + &sandbox.read("host_key_ecdsa.pub"));
    sandbox.write("exposed", sandbox.read("id"));
    succeed(sandbox.tool("chmod").args(["644", "exposed"]));
    let mut agent = sandbox.tool("ssh-agent").args(["-D", "-a", "agent"]).stdout(Stdio::null()).spawn().unwrap();
    sandbox.set("SSH_AUTH_SOCK", sandbox.path("agent").display());
    eventually("the agent has the key", || sandbox.tool("ssh-add").arg("id").output().unwrap().status.success());
    make_key(&sandbox, "wrong", "ed25519");
    let rows = [
        ("", true),
        ("IdentityAgent none", false),
        ("IdentityAgent none\nIdentityFile ROOT/id", true),
        ("IdentityAgent none\nIdentityFile ROOT/exposed", false),
        ("IdentityAgent SSH_AUTH_SOCK", true),
        ("IdentitiesOnly yes\nIdentityFile ROOT/wrong", false),
        ("PubkeyAuthentication no", false),
        ("PreferredAuthentications password", false),
        ("PubkeyAcceptedAlgorithms rsa-sha2-512", false),
        ("Ciphers aes256-ctr", true),
        ("Ciphers aes128-ctr", false),
        ("Ciphers -aes256-ctr", false),
        ("MACs hmac-sha2-512", false),
        ("KexAlgorithms ecdh-sha2-nistp256", false),
        ("HostKeyAlgorithms rsa-sha2-512", false),
        ("HostKeyAlgorithms ecdsa-sha2-nistp256", false),
        ("RevokedHostKeys ROOT/revoked", false),
        ("AddressFamily inet6", false),
        ("HostKeyAlias other", false),
        ("UserKnownHostsFile \"ROOT/my files/known hosts\"", true),
        ("UserKnownHostsFile /dev/null ROOT/known_hosts", true),
        ("UserKnownHostsFile none", false),
    ];
    let checked = std::panic::catch_unwind(|| {
        for (row, is_accepted) in rows {
            sandbox.write("ssh_config", format!("UpdateHostKeys no\n{}\n{usual}", row.replace("ROOT", &root)));
            check(&sandbox, row, is_accepted);
        }
    });
    let _ = (agent.kill(), agent.wait());
    checked.unwrap();
}

fn a_new_key_is_recorded_as_ssh_would() {
    let sandbox = Sandbox::with_test("command: 'true'");
    let _sshd = Sshd::start(&sandbox, "");
    sandbox.write("ssh_config", format!("HashKnownHosts yes\n{}", sandbox.read("ssh_config")));
    sandbox.write("known_hosts", "");
    sandbox.run("--ssh-config ssh_config --server a --transport ssh2 --accept-new-host-keys").exits(0);
    assert!(sandbox.read("known_hosts").starts_with("|1|"));
    check(&sandbox, "a hashed name", true);
}

fn a_quiet_ssh_still_says_why() {
    let sandbox = Sandbox::with_test("command: 'true'");
    let _sshd = Sshd::start(&sandbox, "");
    sandbox.write("ssh_config", format!("LogLevel QUIET\n{}", sandbox.read("ssh_config")));
    sandbox.write("known_hosts", "");
    sandbox.run("--ssh-config ssh_config --server a --transport openssh").ends("error", "its host key is unknown");
}

fn the_path_is_that_of_a_login() {
    let sandbox = Sandbox::with_test("command: printenv PATH");
    sandbox.write(".cshrc", "setenv PATH ${PATH}:/from/cshrc\n");
    sandbox.write(".login", "setenv PATH ${PATH}:/from/login\n");
    let rows: [(&str, &[&str]); 2] = [("tcsh", &["/from/cshrc", "/from/login"]), ("sh", &["/from/rc"])];
    for (shell, directories) in rows {
        sandbox.write("ssh_config", "");
        let shell = crate::support::find_program(shell).unwrap();
        let session =
            format!(r#"cd $HOME; export SHELL={} PATH=$PATH:/from/rc; eval "$SSH_ORIGINAL_COMMAND""#, shell.display());
        let _sshd = Sshd::start(&sandbox, &format!("ForceCommand {session}"));
        sandbox.write(".profile", "PATH=/usr/bin:/bin\n");
        let ran = sandbox.run("--ssh-config ssh_config --server a").exits(0);
        let path: Vec<&str> = ran.output(0, 0).trim().split(':').collect();
        assert!(directories.iter().all(|directory| path.contains(directory)), "{path:?}");
    }
}

fn an_alias_leads_to_its_host_name() {
    let (sandbox, network) = (Sandbox::new(), Network::new(2));
    let _daemons =
        [1, 2].map(|host| Sshd::start_with(&sandbox, network.enter(&sandbox, host), &Network::address(host), ""));
    sandbox.write("ssh_config", sandbox.read("ssh_config").replace("Host 10.77.0.", "Host box"));
    let fabrun = |arguments: &str| network.start(&sandbox, &format!("{arguments} --ssh-config ssh_config")).finish();
    let ran = fabrun("run --hosts box1,box2 --exact fabric::probe::sockets[tcp-pingpong]").exits(0);
    assert!(ran.argv(0, 1).contains(&Network::address(1)));
    fabrun("doctor --hosts box1,box2").exits(0);
    sandbox.write("hosts.yaml", "hosts: [{name: box1, address: box1-ib}, box2]");
    let ran = fabrun("doctor --hosts hosts.yaml").exits(3).says("no other host can resolve its address, box1-ib");
    assert_eq!([0, 1].map(|host| ran.json["hosts"][host]["verdict"] == "suspect"), [true, false]);
}

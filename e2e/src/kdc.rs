//! A real KDC for the realm `TEST`, with keytabs in the rig.

use std::{net::IpAddr, path::PathBuf, process::Command, time::Duration};

use crate::{Process, Rig, eventually, free_port, tools};

pub struct Kdc {
    pub process: Process,
    pub address: String,
}

impl Kdc {
    /// After this, a ticket of `logs` has expired.
    pub const TICKET_LIFETIME: Duration = Duration::from_secs(21);

    /// `logs.keytab` is for the user `logs`, whose tickets last 20 s. `stale.keytab` has an earlier key of that user, and
    /// `servers.keytab` is for the servers on `host` and for `admin`.
    pub fn start(rig: &Rig, ip: IpAddr, host: &str) -> Self {
        let address = format!("{ip}:{}", free_port());
        rig.write("site/krb5.conf", settings(rig, &address));
        rig.shell(&format!(
            "export KRB5_CONFIG=site/krb5.conf KRB5_KDC_PROFILE=site/krb5.conf PATH={}:$PATH
             kdb5_util create -s -P secret 2>&1
             add() {{ kadmin.local addprinc -randkey +requires_preauth ${{@:3}} $1; kadmin.local ktadd -k $2 $1; }}
             add logs stale.keytab -maxlife 20s
             kadmin.local ktadd -k logs.keytab logs
             for name in admin hdfs/{host} HTTP/{host} hbase/{host}; do add $name servers.keytab; done",
            programs().display()
        ));
        Self::serve(rig, "site/krb5", address, &[])
    }

    /// A second one for the same principals, whose clock is an hour ahead.
    pub fn start_with_wrong_clock(rig: &Rig) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        rig.write("ahead.conf", settings(rig, &address));
        Self::serve(
            rig,
            "ahead",
            address,
            &[("LD_PRELOAD", "/usr/$LIB/faketime/libfaketime.so.1"), ("FAKETIME", "+1h")],
        )
    }

    fn serve(rig: &Rig, name: &str, address: String, environment: &[(&str, &str)]) -> Self {
        let mut command = Command::new(programs().join("krb5kdc"));
        command.arg("-n").envs(environment.iter().copied());
        command.envs(["KRB5_CONFIG", "KRB5_KDC_PROFILE"].map(|variable| (variable, rig.path(format!("{name}.conf")))));
        let process = Process::start(command, &rig.path(format!("{name}-kdc")));
        eventually(30, || std::net::TcpStream::connect(&address).map_err(|error| error.to_string()));
        Self { process, address }
    }

    /// A sink's field. `keytab` is a credential.
    pub fn login(&self, keytab: &str) -> String {
        format!("kerberos: {{principal: logs@TEST, keytab: {keytab}, kdcs: ['{}']}}", self.address)
    }
}

fn programs() -> PathBuf {
    tools().join("kerberos/sbin")
}

fn settings(rig: &Rig, address: &str) -> String {
    let folder = rig.path("").display().to_string();
    format!(
        "[libdefaults]\ndefault_realm = TEST\nudp_preference_limit = 1\n\
         [realms]\nTEST = {{\nkdc = {address}\ndatabase_name = {folder}/principals\nkey_stash_file = {folder}/stash\n}}\n\
         [kdcdefaults]\nkdc_listen = {address}\nkdc_tcp_listen = {address}\n[logging]\nkdc = STDERR\n"
    )
}

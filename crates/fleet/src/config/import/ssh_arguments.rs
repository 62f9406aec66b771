//! What the arguments of `ssh` say, in the inventory's own keys.

use toml::{Table, Value};

/// OpenSSH's flags that take a value.
const WITH_VALUE: &str = "BbcDEeFIiJLlmOoPpQRSWw";
const SHORT_NAMES: [(char, &str); 5] =
    [('J', "ProxyJump"), ('i', "IdentityFile"), ('l', "User"), ('p', "Port"), ('F', "config")];
/// They are about ssh's own terminal and processes.
const WITHOUT_EFFECT: [&str; 10] =
    ["-q", "-C", "-T", "-t", "-v", "-x", "-a", "controlmaster", "controlpersist", "controlpath"];
/// These pass a connection on from the far end of an ssh, as `-W` does.
const RELAYS: [&str; 4] = ["nc", "ncat", "netcat", "socat"];

#[derive(Default)]
pub struct SshArguments {
    pub settings: Table,
    /// Each with the reason.
    pub left_out: Vec<String>,
    /// The key that a ProxyCommand names for its jump host.
    pub jump_key: Option<String>,
}

/// Each option by its long name, and the words that are no option. ssh takes options after the
/// destination too, up to the remote command.
fn parse(words: &[String]) -> (Vec<(String, String)>, Vec<String>) {
    let (mut options, mut others, mut words) = (Vec::new(), Vec::new(), words.iter());
    while let Some(word) = words.next() {
        let Some(flags) = word.strip_prefix('-').filter(|_| others.len() < 2) else {
            others.push(word.clone());
            continue;
        };
        for (at, flag) in flags.char_indices().filter(|(_, flag)| *flag != '-') {
            if !WITH_VALUE.contains(flag) {
                options.push((format!("-{flag}"), String::new()));
                continue;
            }
            let attached = Some(&flags[at + 1..]).filter(|value| !value.is_empty());
            let value = attached.or_else(|| words.next().map(String::as_str)).unwrap_or_default();
            let long = SHORT_NAMES.iter().find(|(short, _)| *short == flag);
            options.push(match (flag, value.trim().split_once(['=', ' ', '\t'])) {
                ('o', Some((name, value))) => {
                    (name.into(), value.trim_start_matches(['=', ' ']).into())
                }
                _ => (long.map_or(format!("-{flag}"), |(_, name)| (*name).into()), value.into()),
            });
            break;
        }
    }
    (options, others)
}

impl SshArguments {
    pub fn read(text: &str) -> Self {
        let mut read = Self::default();
        let Some(words) = shlex::split(text) else {
            read.left_out.push(
                "ssh's arguments: a quote is not closed; set `jump` and the rest by hand".into(),
            );
            return read;
        };
        let (options, others) = parse(&words);
        if !others.is_empty() {
            read.left_out.push(
                "a part of ssh's arguments: it is no option, so quotes may be missing".into(),
            );
        }
        read.add_all(options, "");
        read
    }

    /// As for ssh, the first value of an option wins.
    fn add_all(&mut self, options: Vec<(String, String)>, whose: &str) {
        for (name, value) in options {
            let text = Value::from(value.trim_matches('"'));
            let (key, value) = match (name.to_lowercase().as_str(), value.as_str()) {
                _ if WITHOUT_EFFECT
                    .iter()
                    .any(|it| *it == name || *it == name.to_lowercase() && name.len() > 2) =>
                {
                    continue;
                }
                ("proxyjump", _) => ("jump", text),
                ("proxycommand", "none") => ("jump", text),
                ("proxycommand", command) => match self.jump_of(command) {
                    Some(jump) => ("jump", jump.into()),
                    None => continue,
                },
                ("identityfile", _) if !self.settings.contains_key("identity_file") => {
                    ("identity_file", text)
                }
                ("user", _) => ("user", text),
                ("port", port) => ("port", port.parse::<i64>().map_or(text, Value::from)),
                ("config", _) if whose.is_empty() => ("config", text),
                ("connecttimeout", seconds)
                    if whose.is_empty() && seconds.parse::<u32>().is_ok_and(|it| it > 0) =>
                {
                    ("connect_timeout", format!("{seconds}s").into())
                }
                ("userknownhostsfile", file) if whose.is_empty() && file != "/dev/null" => {
                    ("known_hosts", text)
                }
                ("stricthostkeychecking", "yes") if whose.is_empty() => {
                    ("host_keys", "strict".into())
                }
                ("stricthostkeychecking", "accept-new") => continue,
                ("stricthostkeychecking" | "userknownhostsfile", "no" | "off" | "/dev/null") => {
                    self.left_out.push(format!(
                        "the ssh option {name}{whose}: a new host's key is accepted, and a changed one never is"
                    ));
                    continue;
                }
                _ => {
                    self.left_out
                        .push(format!("the ssh option {name}{whose}: put it in ~/.ssh/config"));
                    continue;
                }
            };
            self.settings.entry(key).or_insert(value);
        }
    }

    /// The hops of a ProxyCommand that is an ssh to a bastion. Of any other only the program is
    /// named, as the rest may hold a password.
    fn jump_of(&mut self, command: &str) -> Option<String> {
        let mut words = shlex::split(command).unwrap_or_default();
        if let [whole] = &words[..] {
            words = shlex::split(whole).unwrap_or_default();
        }
        words.retain(|word| word != "exec");
        let name = |word: &String| word.rsplit('/').next().unwrap_or_default().to_owned();
        let program = words.first().map(name).unwrap_or_default();
        let (mut options, others) = parse(words.get(1..).unwrap_or_default());
        let is_to_host = |text: &str| text.contains("%h") && text.contains("%p");
        let remote: Vec<_> =
            others.iter().skip(1).flat_map(|it| it.split(' ')).map(String::from).collect();
        let forwards = options.iter().any(|(name, to)| name == "-W" && is_to_host(to))
            || (remote.first().is_some_and(|it| RELAYS.contains(&name(it).as_str()))
                && is_to_host(&remote.join(" ")));
        let is_plain = |host: &&String| !host.contains(['$', '`', '%']);
        let Some(destination) =
            others.first().filter(is_plain).filter(|_| program == "ssh" && forwards)
        else {
            let program = program.split('=').next().unwrap_or_default();
            self.left_out.push(format!(
                "a ProxyCommand that runs `{program}`: it is no plain jump host, so copy it to ~/.ssh/config, or the login will not go through it"
            ));
            return None;
        };
        options.retain(|(name, _)| name != "-W");
        let mut inner = Self::default();
        inner.add_all(options, " of the jump host");
        let setting = |key: &str| {
            inner.settings.get(key).map(|it| it.as_str().map_or(it.to_string(), String::from))
        };
        let destination = destination.trim_start_matches("ssh://");
        let (user, host) = match destination.rsplit_once('@') {
            Some((user, host)) => (Some(user.to_owned()), host),
            None => (setting("user"), destination),
        };
        let is_ipv6 = host.parse::<std::net::Ipv6Addr>().is_ok();
        let parts = [
            setting("jump").filter(|it| it != "none").map(|earlier| earlier + ","),
            user.map(|user| user + "@"),
            Some(if is_ipv6 { format!("[{host}]") } else { host.into() }),
            setting("port").map(|port| format!(":{port}")),
        ];
        self.jump_key = setting("identity_file").or(inner.jump_key.clone());
        self.left_out.extend(inner.left_out);
        Some(parts.into_iter().flatten().collect())
    }
}

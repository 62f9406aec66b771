//! Passwords and passphrases, from the environment or from the terminal.

use std::io::IsTerminal;
use std::process::Command;

use console::Term;
use fabprov_fleet::events::Question;

use crate::ui;

pub fn ask_operator(question: Question) -> Option<String> {
    match question {
        Question::SudoPassword => std::env::var("FABPROV_SUDO_PASSWORD")
            .ok()
            .or_else(|| on_terminal("sudo password for the hosts: ")),
        Question::SshPassword => std::env::var("FABPROV_SSH_PASSWORD")
            .ok()
            .or_else(|| as_ssh_would("SSH password for the hosts: ")),
        Question::OfSsh(prompt) => as_ssh_would(&ui::text::printable(&prompt)),
        Question::Passphrase(key) => as_ssh_would(&format!("Passphrase for {}: ", key.display())),
    }
}

fn as_ssh_would(prompt: &str) -> Option<String> {
    on_terminal(prompt).or_else(|| through_askpass(prompt))
}

fn on_terminal(prompt: &str) -> Option<String> {
    let terminal = Some(Term::stderr())
        .filter(|terminal| terminal.is_term() && std::io::stdin().is_terminal())?;
    ui::progress::paused(|| terminal.write_str(prompt).and_then(|()| terminal.read_secure_line()))
        .ok()
}

fn through_askpass(prompt: &str) -> Option<String> {
    let output = Command::new(std::env::var_os("SSH_ASKPASS")?).arg(prompt).output().ok()?;
    String::from_utf8(output.stdout).ok()?.lines().next().map(String::from)
}

//! An interactive bash on a pseudo-terminal, with porta started from it.

use crate::support::World;

const DRIVER: &str = r#"
import fcntl, os, pty, select, signal, struct, termios, time
# A suite that is started in the background inherits it ignored.
signal.signal(signal.SIGINT, signal.SIG_DFL)
pid, master = pty.fork()
if pid == 0:
    os.execvpe('bash', ['bash', '--norc', '--noediting', '-i'], dict(os.environ, PS1='outer> '))
seen = b''
def expect(text):
    global seen
    while text.encode() not in seen:
        assert select.select([master], [], [], 60)[0], (text, seen)
        seen += os.read(master, 4096)
    before, seen = seen.split(text.encode(), 1)
    return before.decode()
def send(keys, *then):
    os.write(master, keys.encode())
    return [expect(text) for text in then]
send('stty -echo; S="porta run $MODE -v . --"; echo $((6*7))\n', '42', 'outer> ')
"#;

pub fn drive(world: &World, steps: &str) {
    world.bare_python(&format!("{DRIVER}{steps}\nos.close(master); os.wait()")).ok();
}

#[test]
fn interrupt_resize_suspend_and_resume_reach_the_command() {
    let steps = r#"
open('job.py', 'w').write('''
import os, signal, sys
for name in 'SIGINT', 'SIGWINCH':
    signal.signal(getattr(signal, name), lambda *_, name=name: os.write(2, f'{name} {os.get_terminal_size(0).columns}\\n'.encode()))
os.write(2, b'ready\\n')
for line in sys.stdin: os.write(2, line.upper().encode())
''')
for width, pipe in [(91, ''), (92, ' | cat')]:
    send(f'$S python3 job.py{pipe}\n', 'ready')
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack('4H', 24, width, 0, 0))
    expect(f'SIGWINCH {width}')
    send('\x1a', 'Stopped', 'outer> ')
    send('fg\n', 'job.py')
    send('again\n', 'AGAIN')
    send('\x03', 'SIGINT')
    assert 'SIGINT' not in send('once\n', 'ONCE')[0]
    send('\x04', 'outer> ')
"#;
    drive(&World::new(), steps);
}

#[test]
fn an_interrupt_ends_the_script_around_the_command_too() {
    let steps = r#"
send('''bash -c "for i in 1 2; do $S sh -c 'echo ready; exec sleep 600'; echo next; done"\n''', 'ready')
assert 'next' not in send('\x03', 'outer> ')[0]
send('echo status $?\n', 'status 130')
send('''sh -c "$S true; read line; echo got \\$line"\nword\n''', 'got word')
"#;
    drive(&World::new(), steps);
}

#[test]
fn interactive_shells_have_job_control() {
    let steps = r#"
for shell in 'dash -i', 'bash --norc --noediting -i':
    send(f'$S env PS1="inner> " {shell}\n', 'inner> ')
    send("tty && sh -c 'echo ready; exec sleep 600'\n", '/dev/', 'ready')
    send('\x1a', 'Stopped', 'inner> ')
    send('kill -9 %1; fg; jobs; echo reaped\n', 'reaped')
    send('exit 7\n', 'outer> ')
    send('echo status $?\n', 'status 7')
"#;
    drive(&World::new(), steps);
}

#[test]
fn a_background_job_stops_for_input_and_a_pager_keeps_the_terminal() {
    let steps = r#"
send('set -b; $S sh -c "read line; echo got \\$line" &\n', 'Stopped')
send('fg\n', 'read line')
send('word\n', 'got word', 'outer> ')
send('$S sh -c "echo ready; exec sleep 600" | { head -1; read line < /dev/tty; echo got $line; }\n', 'ready')
send('key\n', 'got key')
send('\x03', 'outer> ')
"#;
    drive(&World::new(), steps);
}

#[test]
fn input_cannot_be_injected() {
    let steps = r#"
send('''$S python3 -c "import fcntl, termios; fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)); print('sized'); fcntl.ioctl(0, termios.TIOCSTI, b'x')"\n''', 'sized', 'not permitted')
"#;
    drive(&World::new(), steps);
}

#[test]
fn on_a_terminal_the_user_is_asked_before_a_name_is_held() {
    where_names_are_held!();
    let world = World::new();
    let steps = r#"
for name, answer in [('.envrc', 'n\n'), ('.mcp.json', '\n'), ('.bashrc', '\x03')]:
    send(f'$S touch {name}\n', name, '[Y/n]')
    send(answer, 'outer> ')
"#;
    drive(&world, steps);
    assert_eq!([".envrc", ".mcp.json", ".bashrc"].map(|name| world.has(name)), [true, false, false]);
}

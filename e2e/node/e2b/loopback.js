// Loaded before each test of E2B's SDKs. It keeps their connections on this machine, and fails
// the run if one was meant for any other, even if the SDK hid the error.
import dns from 'node:dns'
import net from 'node:net'

const isLocalName = (host) => host === 'localhost' || host.endsWith('.localhost')

// Browsers and curl know that these names are loopback, and glibc doesn't.
const lookup = dns.lookup
dns.lookup = (host, ...rest) => lookup(isLocalName(host) ? '127.0.0.1' : host, ...rest)

const connect = net.Socket.prototype.connect
net.Socket.prototype.connect = function (...args) {
  const [first, second] = args.flat()
  const host = (typeof first === 'object' ? first.host : second) ?? 'localhost'
  if (host === '127.0.0.1' || isLocalName(host)) return connect.apply(this, args)
  console.error(`a connection was meant for ${host}`)
  process.on('exit', () => { process.exitCode = 1 })
  process.nextTick(() => this.destroy(new Error(`the tests don't connect to ${host}`)))
  return this
}

// Lets a test run code inside the editor. It listens on a socket in the test's own folder, one for each window.
const http = require("node:http");
const { json } = require("node:stream/consumers");
const vscode = require("vscode");

const AsyncFunction = (async () => {}).constructor;

exports.activate = () => {
  const server = http.createServer(async (request, response) => {
    const { code, args } = await json(request);
    const reply = await AsyncFunction("vscode", "args", code)(vscode, args).then(
      (value) => ({ value }),
      (error) => ({ error: String(error?.stack ?? error) }),
    );
    // An idle connection could time out while the editor is busy, just as the next call uses it.
    response.setHeader("connection", "close").end(JSON.stringify(reply));
  });
  server.listen(`${process.env.DRIVER_SOCKETS}/${vscode.workspace.name}`);
};

// Signing in through the provider. This is served after panel.js, and uses its helpers.

async function goToProvider() {
  const { url, attempt } = await (await succeed("/sign-in/provider", {})).json();
  sessionStorage.signIn = JSON.stringify({ attempt, from: location.href });
  location.assign(url);
}

async function finishSignIn() {
  const { attempt, from } = JSON.parse(sessionStorage.signIn ?? "{}");
  const { state, code, error } = Object.fromEntries(new URLSearchParams(location.search));
  sessionStorage.removeItem("signIn");
  history.replaceState(null, "", "/");
  const { key } = await (await succeed("/sign-in/finish", { attempt, state, code, error })).json();
  localStorage.sessionKey = key;
  history.replaceState(null, "", from);
  location.reload();
}

document.addEventListener("submit", ({ target }) => target.id === "provider" && whileBusy(target, goToProvider));
if ($("#callback")) whileBusy($("#callback"), finishSignIn);

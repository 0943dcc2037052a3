// Swagger UI, with the token that the explorer keeps. The examples depend on it, so the page is
// loaded again when it is given or withdrawn.

import { authorization, forgetToken, keepToken, keptToken } from "./server.js";

const thenReload = (action) => () => (given) => {
  action(given);
  location.reload();
};
const actions = {
  authorizeWithPersistOption: thenReload((schemes) => keepToken(schemes.HTTPBearer.value)),
  logoutWithPersistOption: thenReload(forgetToken),
};

const page = SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#api",
  validatorUrl: null,
  tagsSorter: "alpha",
  tryItOutEnabled: true,
  deepLinking: true,
  plugins: [() => ({ statePlugins: { auth: { wrapActions: actions } } })],
  requestInterceptor: (request) => ({ ...request, headers: { ...request.headers, ...authorization() } }),
  onComplete: () => keptToken() && page.preauthorizeApiKey("HTTPBearer", keptToken()),
});
